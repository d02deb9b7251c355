//! The functions that compiled code expects of a C library.
//!
//! glibc's own are chosen by resolvers that must run inside the process, which the agent's loader
//! cannot do for it. These are private to the library.

core::arch::global_asm!(
    ".globl memcpy, memset, strlen",
    ".hidden memcpy, memset, strlen",
    "memcpy:",
    "mov rax, rdi",
    "mov rcx, rdx",
    "rep movsb",
    "ret",
    "memset:",
    "mov r8, rdi",
    "mov eax, esi",
    "mov rcx, rdx",
    "rep stosb",
    "mov rax, r8",
    "ret",
    "strlen:",
    "mov rax, -1",
    "2: inc rax",
    "cmp byte ptr [rdi + rax], 0",
    "jne 2b",
    "ret",
);
