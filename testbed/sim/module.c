// Modules and libraries. An image is PTX text, of which only the `.entry` parts are read.
#include <stdlib.h>
#include <string.h>

#include "driver.h"

// Where a CUfunction holds a pointer to its name. Public code finds it 8 bytes into NVIDIA's.
#ifndef NAME_OFFSET
#define NAME_OFFSET 8
#endif
_Static_assert(NAME_OFFSET % 8 == 0 && NAME_OFFSET >= 8 && NAME_OFFSET <= 8 * EXPOSED_WORDS, "");

static struct code *add(struct code *parent, enum kind kind, struct counter *counter,
                        const struct program *program) {
    struct code *code = handle_create(kind, sizeof *code);
    code->counter = counter;
    code->program = program;
    code->sibling = parent->children;
    parent->children = code;
    // In a function, every other word passes for a name. In a kernel, none does.
    for (int i = 0; i < EXPOSED_WORDS; i++) {
        code->handle.exposed[i] = kind == FUNCTION ? (void *)"cubin_sm_90" : parent;
    }
    if (kind == FUNCTION) code->handle.exposed[NAME_OFFSET / 8 - 1] = counter->name;
    return code;
}

// Reads a PTX identifier. A name with other characters is written `#LENGTH:NAME`, which is not PTX.
static struct counter *read_name(const char **text) {
    char *name = (char *)*text;
    size_t length = strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_$");
    if (*name == '#') {
        length = strtoul(name + 1, &name, 10);
        if (*name++ != ':' || strnlen(name, length) < length) abort_because("a name is cut short");
    }
    *text = name + length;
    return counter_named(LAUNCHES, name, length);
}

static CUresult load(void *out, const char *ptx, enum kind kind) {
    static const char directive[] = ".entry ";
    if (!out || !ptx) return CUDA_ERROR_INVALID_VALUE;
    if (!strstr(ptx, directive)) return CUDA_ERROR_INVALID_IMAGE;

    struct code *image = handle_create(kind, sizeof *image);
    while ((ptx = strstr(ptx, directive))) {
        ptx += strlen(directive);
        struct counter *counter = read_name(&ptx);
        const struct program *program = program_parse(ptx);
        struct code *parent = kind == LIBRARY ? add(image, KERNEL, counter, program) : image;
        add(parent, FUNCTION, counter, program);
    }
    memcpy(out, &image, sizeof image);
    return CUDA_SUCCESS;
}

static CUresult look_up(void *out, const void *opaque, enum kind kind, const char *name) {
    const struct code *image = opaque;
    TRY(check_handle(image, kind));
    if (!out || !name) return CUDA_ERROR_INVALID_VALUE;
    for (struct code *entry = image->children; entry; entry = entry->sibling) {
        if (strcmp(entry->counter->name, name) == 0) {
            memcpy(out, &entry, sizeof entry);
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

static void destroy(struct code *code) {
    for (struct code *child = code->children; child; child = child->sibling) destroy(child);
    handle_destroy(code);
}

static CUresult unload(void *image, enum kind kind) {
    TRY(check_handle(image, kind));
    destroy(image);
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    TRY(check_current_context());
    return load(module, image, MODULE);
}

CUresult cuModuleUnload(CUmodule module) {
    TRY(check_current_context());
    return unload(module, MODULE);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    TRY(check_current_context());
    return look_up(function, module, MODULE, name);
}

// A library belongs to no context, so only cuKernelGetFunction needs one.
CUresult cuLibraryLoadData(CUlibrary *library, const void *image, CUjit_option *jit_options,
                           void **jit_values, unsigned jit_count, CUlibraryOption *options,
                           void **values, unsigned count) {
    TRY(check_initialized());
    if (jit_count && !(jit_options && jit_values)) return CUDA_ERROR_INVALID_VALUE;
    if (count && !(options && values)) return CUDA_ERROR_INVALID_VALUE;
    return load(library, image, LIBRARY);
}

CUresult cuLibraryUnload(CUlibrary library) {
    TRY(check_initialized());
    return unload(library, LIBRARY);
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name) {
    TRY(check_initialized());
    return look_up(kernel, library, LIBRARY, name);
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
    TRY(check_current_context());
    TRY(check_handle(kernel, KERNEL));
    if (!function) return CUDA_ERROR_INVALID_VALUE;
    *function = (CUfunction)((struct code *)kernel)->children;
    return CUDA_SUCCESS;
}
