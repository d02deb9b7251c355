// Runs a small subset of PTX, so that a program can check what its kernels computed.
//
// Parameters are all `.u64`, and registers are named `%rdN` and `%pN`. No instruction can tell
// threads apart, so one thread is run and its additions are multiplied.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

enum { REGISTERS = 16, MAX_STEPS = 32, NAME_SIZE = 64, NANOS_PER_CLOCK_READ = 1000 };

enum operation { LOAD_PARAMETER, MOVE, READ_CLOCK, ADD, IS_LESS, BRANCH, REDUCE, OPERATIONS };

// Each is read into up to three numbers, or a number and a name.
static const struct {
    const char *format;
    int fields;
} syntax[OPERATIONS] = {
    [LOAD_PARAMETER] = {"ld.param.u64 %%rd%u, [%63[^]]", 2},
    [MOVE] = {"cvta.to.global.u64 %%rd%u, %%rd%u", 2},
    [READ_CLOCK] = {"mov.u64 %%rd%u, %%%63s", 2},
    [ADD] = {"add.u64 %%rd%u, %%rd%u, %%rd%u", 3},
    [IS_LESS] = {"setp.lt.u64 %%p%u, %%rd%u, %%rd%u", 3},
    [BRANCH] = {"@%%p%u bra %63s", 2},
    [REDUCE] = {"red.global.add.u64 [%%rd%u], %u", 2},
};

struct step {
    enum operation operation;
    unsigned a, b, c;
};

struct program {
    unsigned parameters, length;
    struct step steps[MAX_STEPS];
};

// Parameters by position, and labels by the step that they stand before.
struct names {
    char parameters[MAX_PARAMETERS][NAME_SIZE], labels[MAX_STEPS][NAME_SIZE];
};

static bool position(char (*names)[NAME_SIZE], unsigned count, const char *name, unsigned *found) {
    for (*found = 0; *found < count; ++*found) {
        if (strcmp(names[*found], name) == 0) return true;
    }
    return false;
}

static bool parse_step(const char *text, struct names *names, struct step *step) {
    for (enum operation operation = 0; operation < OPERATIONS; operation++) {
        char name[NAME_SIZE];
        bool has_name = strstr(syntax[operation].format, "%63");
        *step = (struct step){.operation = operation};
        int fields = sscanf(text, syntax[operation].format, &step->a,
                            has_name ? (void *)name : &step->b, &step->c);
        if (fields != syntax[operation].fields) continue;
        if (step->a >= REGISTERS || step->c >= REGISTERS) return false;
        switch (operation) {
        case LOAD_PARAMETER: return position(names->parameters, MAX_PARAMETERS, name, &step->b);
        case BRANCH: return position(names->labels, MAX_STEPS, name, &step->b);
        case READ_CLOCK: return strcmp(name, "globaltimer") == 0;
        default: return operation == REDUCE || step->b < REGISTERS;
        }
    }
    return false;
}

static bool parse(char *text, struct program *program) {
    struct names names = {0};
    char *header = strsep(&text, "{");
    while ((header = strstr(header + 1, ".param"))) {
        if (program->parameters == MAX_PARAMETERS) return false;
        char *name = names.parameters[program->parameters++];
        if (sscanf(header, ".param .u64 %63[^,) \n]", name) != 1) return false;
    }
    for (char *statement; (statement = strsep(&text, ";")) && program->length < MAX_STEPS;) {
        if (strchr(statement, ':')) {
            sscanf(strsep(&statement, ":"), " %63s", names.labels[program->length]);
        }
        statement += strspn(statement, " \t\n");
        if (strcmp(statement, "ret") == 0) return true;
        if (strncmp(statement, ".reg", 4) == 0) continue;
        if (!parse_step(statement, &names, &program->steps[program->length++])) return false;
    }
    return false;
}

const struct program *program_parse(const char *entry) {
    struct program parsed = {0};
    char *text = strndup(entry, strcspn(entry, "}"));
    if (!text || !parse(text, &parsed)) abort_because("a kernel has PTX that is not simulated");
    free(text);
    // Never freed, since a graph may outlive the module.
    return parsed.length ? memcpy(resize(NULL, sizeof parsed), &parsed, sizeof parsed) : NULL;
}

CUresult program_bind(const struct program *program, void **params, struct work *work) {
    work->program = program;
    for (unsigned i = 0; i < program->parameters; i++) {
        if (!params || !params[i]) return CUDA_ERROR_INVALID_VALUE;
        memcpy(&work->arguments[i], params[i], sizeof *work->arguments);
    }
    return CUDA_SUCCESS;
}

uint64_t program_run(const struct work *work) {
    uint64_t r[REGISTERS] = {0}, clock = 0;
    bool predicates[REGISTERS] = {0};
    for (unsigned next = 0; next < work->program->length;) {
        struct step step = work->program->steps[next++];
        switch (step.operation) {
        case LOAD_PARAMETER: r[step.a] = work->arguments[step.b]; break;
        case MOVE: r[step.a] = r[step.b]; break;
        case READ_CLOCK: r[step.a] = clock += NANOS_PER_CLOCK_READ; break;
        case ADD: r[step.a] = r[step.b] + r[step.c]; break;
        case IS_LESS: predicates[step.a] = r[step.b] < r[step.c]; break;
        case BRANCH: next = predicates[step.a] ? step.b : next; break;
        default: {
            _Atomic uint64_t *total = (void *)device_memory(r[step.a], sizeof *total);
            if (!total || r[step.a] % sizeof *total) abort_because("a kernel used a bad address");
            *total += step.b * work->threads;
        }
        }
    }
    return clock;
}
