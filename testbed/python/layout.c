// Prints, from one CPython's own headers, every offset that the agent relies on.
// The agent's tables are tested against this output, and a new version's table is made from it.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#define MINOR PY_MINOR_VERSION
#if MINOR >= 14
#include <internal/pycore_interpframe_structs.h>
#elif MINOR >= 11
#include <internal/pycore_frame.h>
#endif

#define SHOW(name, value) printf("%s %zu\n", #name, (size_t)(value))
#define FIELD(name, type, member) SHOW(name, offsetof(type, member))

static void threads(void) {
    FIELD(runtime_interpreters, _PyRuntimeState, interpreters.head);
    FIELD(interpreter_next, PyInterpreterState, next);
    FIELD(interpreter_collecting, PyInterpreterState, gc.collecting);
#if MINOR >= 11
    FIELD(interpreter_threads, PyInterpreterState, threads.head);
#else
    FIELD(interpreter_threads, PyInterpreterState, tstate_head);
#endif
    FIELD(thread_next, PyThreadState, next);
    FIELD(thread_id, PyThreadState, thread_id);
#if MINOR >= 13
    FIELD(thread_frame, PyThreadState, current_frame);
#elif MINOR >= 11
    FIELD(thread_frame, PyThreadState, cframe);
    FIELD(cframe_frame, _PyCFrame, current_frame);
    FIELD(cframe_previous, _PyCFrame, previous);
#else
    FIELD(thread_frame, PyThreadState, frame);
#endif
}

static void gil(void) {
#if MINOR >= 12
    FIELD(gil, PyInterpreterState, ceval.gil);
#else
    FIELD(gil, _PyRuntimeState, ceval.gil);
#endif
    FIELD(gil_holder, struct _gil_runtime_state, last_holder);
    FIELD(gil_locked, struct _gil_runtime_state, locked);
    SHOW(gil_size, sizeof(struct _gil_runtime_state));
}

static void frames(void) {
#if MINOR >= 11
    FIELD(frame_previous, _PyInterpreterFrame, previous);
#if MINOR >= 13
    FIELD(frame_code, _PyInterpreterFrame, f_executable);
    FIELD(frame_instruction, _PyInterpreterFrame, instr_ptr);
#else
    FIELD(frame_code, _PyInterpreterFrame, f_code);
    FIELD(frame_instruction, _PyInterpreterFrame, prev_instr);
#endif
#if MINOR >= 12
    FIELD(frame_entry, _PyInterpreterFrame, owner);
#else
    FIELD(frame_entry, _PyInterpreterFrame, is_entry);
#endif
#if MINOR >= 14 && defined(Py_GIL_DISABLED)
    FIELD(frame_copy_index, _PyInterpreterFrame, tlbc_index);
    FIELD(code_copies, PyCodeObject, co_tlbc);
#endif
#else
    FIELD(frame_previous, PyFrameObject, f_back);
    FIELD(frame_code, PyFrameObject, f_code);
    FIELD(frame_instruction, PyFrameObject, f_lasti);
#endif
}

static void code(void) {
    FIELD(code_file, PyCodeObject, co_filename);
    FIELD(code_first_line, PyCodeObject, co_firstlineno);
#if MINOR >= 11
    FIELD(code_name, PyCodeObject, co_qualname);
    FIELD(code_bytecode, PyCodeObject, co_code_adaptive);
    FIELD(code_first_traceable, PyCodeObject, _co_firsttraceable);
#else
    FIELD(code_name, PyCodeObject, co_name);
#endif
#if MINOR >= 10
    FIELD(code_lines, PyCodeObject, co_linetable);
#else
    FIELD(code_lines, PyCodeObject, co_lnotab);
#endif
}

static void text(void) {
    _Static_assert(offsetof(PyASCIIObject, length) == offsetof(PyVarObject, ob_size), "one length field");
    FIELD(object_length, PyVarObject, ob_size);
    FIELD(bytes_data, PyBytesObject, ob_sval);
    FIELD(string_state, PyASCIIObject, state);
    SHOW(string_ascii_data, sizeof(PyASCIIObject));
    SHOW(string_wide_data, sizeof(PyCompactUnicodeObject));

    PyASCIIObject probe;
    memset(&probe, 0, sizeof probe);
    probe.state.kind = 1;
    unsigned bits = 0;
    memcpy(&bits, &probe.state, sizeof bits);
    SHOW(string_kind_shift, __builtin_ctz(bits));
}

int main(void) {
    threads();
    gil();
    frames();
    code();
    text();
    return 0;
}
