// The two ways in for a tool: the driver's private table, and a library named in the environment.
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

struct tool_table tool_table;

CUresult cuGetExportTable(const void **table, const CUuuid *id) {
    if (!table || !id || memcmp(id, TOOL_TABLE_ID, sizeof *id) != 0) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    *table = &tool_table;
    return CUDA_SUCCESS;
}

// A library that is missing or fails does not fail cuInit.
void load_injected_library(void) {
    const char *path = getenv("CUDA_INJECTION64_PATH");
    void *library = path && *path ? dlopen(path, RTLD_NOW) : NULL;
    int (*initialize)(void) = library ? dlsym(library, "InitializeInjection") : NULL;
    if (initialize) initialize();
}
