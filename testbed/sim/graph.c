// Graphs. An executable graph is a copy, so it outlives the graph that it was made from.
#include <stdlib.h>

#include "driver.h"

enum { HOST_NANOS_PER_REPLAY = 5000 };

void graph_append(struct graph *graph, const struct work *work) {
    graph->nodes = resize(graph->nodes, (graph->count + 1) * sizeof *work);
    graph->nodes[graph->count++] = *work;
}

void graph_destroy(struct graph *graph) {
    free(graph->nodes);
    handle_destroy(graph);
}

static CUresult check_graph(const void *graph, enum kind kind) {
    TRY(check_initialized());
    return check_handle(graph, kind) == CUDA_SUCCESS ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult instantiate(CUgraphExec *out, CUgraph handle) {
    const struct graph *graph = (struct graph *)handle;
    TRY(check_current_context());
    TRY(check_graph(graph, GRAPH));
    if (!out) return CUDA_ERROR_INVALID_VALUE;
    struct graph *exec = handle_create(EXEC, sizeof *exec);
    static atomic_uint last_id;
    uint32_t id = ++last_id;
    for (size_t i = 0; i < graph->count; i++) {
        graph_append(exec, &graph->nodes[i]);
        exec->nodes[i].activity.graph = id;
        exec->nodes[i].activity.node = (uint32_t)i;
    }
    *out = (CUgraphExec)exec;
    return CUDA_SUCCESS;
}

static CUresult instantiate_with(CUgraphExec *out, CUgraph graph,
                                 CUDA_GRAPH_INSTANTIATE_PARAMS *params) {
    TRY(check_initialized());
    if (!params) return CUDA_ERROR_INVALID_VALUE;
    params->hErrNode_out = NULL;
    params->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
    TRY(instantiate(out, graph));
    params->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
    return CUDA_SUCCESS;
}

static CUresult replay(const struct graph *exec, CUstream handle) {
    struct stream *stream;
    TRY(stream_resolve(handle, &stream));
    TRY(check_graph(exec, EXEC));
    TRY(check_not_capturing(stream));
    graph_replays++;
    uint64_t submitted = now();
    for (size_t i = 0; i < exec->count; i++) {
        stream->done_at = device_run(&exec->nodes[i], REPLAYED, submitted);
    }
    spin_until(submitted + HOST_NANOS_PER_REPLAY);
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate_v2(CUgraphExec *exec, CUgraph graph, CUgraphNode *error_node, char *log,
                               size_t log_size) {
    if (error_node) *error_node = NULL;
    if (log && log_size) *log = 0;
    return instantiate(exec, graph);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, unsigned long long flags) {
    return instantiate_with(exec, graph, &(CUDA_GRAPH_INSTANTIATE_PARAMS){.flags = flags});
}

CUresult cuGraphDestroy(CUgraph graph) {
    TRY(check_graph(graph, GRAPH));
    graph_destroy((struct graph *)graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec exec) {
    TRY(check_graph(exec, EXEC));
    graph_destroy((struct graph *)exec);
    return CUDA_SUCCESS;
}

#define DEFINE(ptsz, ptds, null_stream)                                                            \
    CUresult cuGraphInstantiateWithParams##ptsz(CUgraphExec *exec, CUgraph graph,                  \
                                                CUDA_GRAPH_INSTANTIATE_PARAMS *params) {           \
        return instantiate_with(exec, graph, params);                                              \
    }                                                                                              \
    CUresult cuGraphLaunch##ptsz(CUgraphExec exec, CUstream stream) {                              \
        return TRACED(cuGraphLaunch##ptsz, replay((struct graph *)exec, stream ?: null_stream));   \
    }
FOR_EACH_DEFAULT_STREAM(DEFINE)
