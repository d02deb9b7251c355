// The code that runs in the job. It is position-independent, and needs no tracer.
// `stub.rs` defines the frame that `rsp` points to on entry, and the ticket.

.macro warpwatch_label name
    .globl warpwatch_stub_\name
    .hidden warpwatch_stub_\name
warpwatch_stub_\name:
.endm

.macro warpwatch_syscall number
    mov eax, \number
    syscall
.endm

.pushsection .rodata.warpwatch_stub, "a"
.balign 8
warpwatch_label start
.Lpthread_create: .quad 0
.Lpthread_detach: .quad 0
.Lerrno_location: .quad 0

// To restart a system call the kernel steps back two bytes, and puts the call's number in `rax`.
// So it is the kernel that decides, by its usual rules, which way the thread comes in.
    .byte 0xeb, .Lrestarted - .Lborrow
warpwatch_label borrow
.Lborrow:
    mov qword ptr [rsp + {restart_flags}], -1
    jmp .Lsave
.Lrestarted:
    sub qword ptr [rsp + {ip}], 2
.Lsave:
    mov [rsp + {ax}], rax
    mov rbx, rsp
    // Locals: 0 the new mask, 8 the old mask, 16 a result, 24 a `sigaction`, 64 the XSAVE area.
    sub rsp, 64 + 4096
    and rsp, -64

    // All but SIGSETXID (33): `setuid` holds the stack cache's lock until every thread has taken it.
    mov rax, ~(1 << 32)
    mov [rsp], rax
    mov edi, {SIG_SETMASK}
    mov rsi, rsp
    lea rdx, [rsp + 8]
    mov r10d, 8
    warpwatch_syscall {rt_sigprocmask}

    // XRSTOR faults unless the parts of the header that XSAVE leaves alone are zero.
    cld
    lea rdi, [rsp + 64 + 512]
    mov ecx, 8
    xor eax, eax
    rep stosq
    mov eax, {saved_state}
    xor edx, edx
    xsave64 [rsp + 64]
    // The new thread inherits these, and the job may have unmasked exceptions.
    fninit
    mov dword ptr [rsp + 16], 0x1f80
    ldmxcsr [rsp + 16]

    call [rip + .Lerrno_location]
    mov r12, rax
    mov r13d, [rax]
    lea rdi, [rsp + 16]
    xor esi, esi
    lea rdx, [rip + .Lthread]
    mov rcx, [rbx + {ticket}]
    call [rip + .Lpthread_create]
    test eax, eax
    jnz .Lrestore
    mov rdi, [rsp + 16]
    call [rip + .Lpthread_detach]
.Lrestore:
    mov [r12], r13d
    mov eax, {saved_state}
    xor edx, edx
    xrstor64 [rsp + 64]

    // A signal that came meanwhile, and would have ended the thread's call with EINTR, still does.
    lea rdi, [rsp + 16]
    and qword ptr [rdi], 0
    mov esi, 8
    warpwatch_syscall {rt_sigpending}
    mov r12, [rsp + 8]
    not r12
    and r12, [rsp + 16]
.Lnext_signal:
    bsf rdi, r12
    jz .Lunblock
    btr r12, rdi
    inc edi
    xor esi, esi
    lea rdx, [rsp + 24]
    and qword ptr [rdx], 0
    mov r10d, 8
    warpwatch_syscall {rt_sigaction}
    cmp qword ptr [rdx], {SIG_IGN}
    jbe .Lnext_signal
    mov rax, [rbx + {restart_flags}]
    test [rdx + 8], rax
    jnz .Lnext_signal
    mov qword ptr [rbx + {ax}], -{EINTR}
    add qword ptr [rbx + {ip}], 2
.Lunblock:
    mov edi, {SIG_SETMASK}
    lea rsi, [rsp + 8]
    xor edx, edx
    mov r10d, 8
    warpwatch_syscall {rt_sigprocmask}
    mov rsp, rbx

.Lleave:
    add rsp, {registers}
    .irp register, r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi
    pop \register
    .endr
    popfq
    ret {red_zone}

// The rest of a write that the stop cut short. The kernel steps back onto this call, unless a
// handler runs first. The frame's `rax` has the bytes that were written already.
    syscall
warpwatch_label finish_write
    test rax, rax
    js .Lleave
    add [rsp + {ax}], rax
    jmp .Lleave

// The new thread. `r12` is the size of the image, `r13` that of its code, and `rbx` its address.
.Lthread:
    .irp register, rbx, rbp, r12, r13, rdi
    push \register
    .endr
    movzx r12d, word ptr [rsp]
    shl r12d, 12
    movzx r13d, word ptr [rsp + 2]
    shl r13d, 12

    lea rdi, [rip + .Lname]
    mov esi, {MFD_CLOEXEC}
    warpwatch_syscall {memfd_create}
    mov ebp, eax
    test eax, eax
    js .Lend
    // Writing the ticket at its end gives the file its size.
    mov edi, ebp
    mov rsi, rsp
    mov edx, 8
    lea r10, [r12 - {ticket_from_end}]
    warpwatch_syscall {pwrite64}
    test rax, rax
    js .Lclose
    // Not writable yet, or `mlockall` would copy the pages before the agent has filled them.
    xor edi, edi
    mov rsi, r12
    mov edx, {PROT_READ} | {PROT_EXEC}
    mov r10d, {MAP_PRIVATE}
    mov r8d, ebp
    xor r9d, r9d
    warpwatch_syscall {mmap}
.Lclose:
    mov rbx, rax
    mov edi, ebp
    warpwatch_syscall {close}
    test rbx, rbx
    js .Lend

    mov ebp, {patience_ms}
.Lwait:
    cmp byte ptr [rbx + r12 - {ready_from_end}], 0
    jne .Lready
    push 1000000
    push 0
    mov rdi, rsp
    xor esi, esi
    warpwatch_syscall {nanosleep}
    add rsp, 16
    dec ebp
    jnz .Lwait
.Lunmap:
    mov rdi, rbx
    mov rsi, r12
    warpwatch_syscall {munmap}
    jmp .Lend
.Lready:
    lea rdi, [rbx + r13]
    mov rsi, r12
    sub rsi, r13
    mov edx, {PROT_READ} | {PROT_WRITE}
    warpwatch_syscall {mprotect}
    test eax, eax
    jnz .Lunmap
    call [rbx + r12 - {entry_from_end}]
.Lend:
    .irp register, rdi, r13, r12, rbp, rbx
    pop \register
    .endr
    xor eax, eax
    ret

.Lname: .asciz "warpwatch-burst.so"
.balign 8
warpwatch_label end
.popsection
