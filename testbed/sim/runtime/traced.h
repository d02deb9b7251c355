// How the runtime shows its calls to the tool that is attached to the driver.
#pragma once

#include "../client.h"
#include "../tool.h"
#include "api.h"

static inline const struct tool_table *tool_table(void) {
    static const void *_Atomic table;
    if (!table) {
        const void *found;
        DRIVER(cuGetExportTable, )(&found, &(CUuuid){TOOL_TABLE_ID});
        table = found;
    }
    return table;
}

#define TRACED(function, body) TRACED_IN(tool_table(), RUNTIME_DOMAIN, function, body)
