// Follows each API call, and tells the one subscriber of it.
//
// A driver call that the runtime makes has callbacks, under the runtime call's correlation id, and
// no record. Traces from real devices show no cuLaunchKernel inside a cudaLaunchKernel.
#include "state.h"

enum { HOST_NANOS_PER_CALL = 3000 };

struct CUpti_Subscriber_st {
    bool active;
    CUpti_CallbackFunc callback;
    void *user;
    bool enabled[RUNTIME_DOMAIN + 1];
};

_Thread_local bool in_exit_callback;

static struct CUpti_Subscriber_st subscriber;
static uint32_t last_correlation;
static _Thread_local const struct api_call *outermost;
static _Thread_local bool in_callback;

void callbacks_reset(void) {
    subscriber = (struct CUpti_Subscriber_st){0};
    last_correlation = 0;
}

static bool is_followed(const struct api_call *call) {
    return call && call->attachment && call->attachment == attachment;
}

// The callback runs without the lock, so it can outlast cuptiUnsubscribe on another thread.
static void notify(struct api_call *call, CUpti_ApiCallbackSite site) {
    struct CUpti_Subscriber_st told;
    {
        LOCK();
        told = subscriber;
        if (!is_followed(call) || !told.enabled[call->domain] || !told.callback) return;
    }
    CUpti_CallbackData data = {
        .callbackSite = site,
        .functionName = call->name,
        .functionReturnValue = &call->result,
        .contextUid = 1,
        .correlationData = &call->shared_word,
        .correlationId = call->correlation,
    };
    in_callback = true;
    in_exit_callback = site == CUPTI_API_EXIT;
    has_finalized = false;
    bool must_finalize = in_exit_callback && finalizing;
    told.callback(told.user, (CUpti_CallbackDomain)call->domain, call->id, &data);
    if (must_finalize && finalizing && !has_finalized) {
        abort_because("an API-exit callback returned during cuptiFinalize without calling it");
    }
    in_callback = in_exit_callback = false;
}

static void enter(struct api_call *call) {
    if (in_callback) return;
    {
        LOCK();
        if (!attachment) return;
        call->attachment = attachment;
        if (!is_followed(outermost)) outermost = call;
        call->correlation = outermost == call ? ++last_correlation : outermost->correlation;
    }
    notify(call, CUPTI_API_ENTER);
    call->start = now();
    while (outermost == call && now() < call->start + HOST_NANOS_PER_CALL) {}
}

static void leave(struct api_call *call) {
    if (outermost == call) {
        outermost = NULL;
        LOCK();
        if (is_followed(call)) record_call(call);
    }
    notify(call, CUPTI_API_EXIT);
}

// Work from a call that began before CUPTI attached goes unseen.
static void submitted(const struct activity *activity, const char *name, uint64_t bytes,
                      uint64_t start, uint64_t end) {
    LOCK();
    if (is_followed(outermost)) record_work(outermost, activity, name, bytes, start, end);
}

const struct tool hooks = {enter, leave, submitted};

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback,
                           void *user) {
    ENTER();
    if (!handle) return CUPTI_ERROR_INVALID_PARAMETER;
    LOCK();
    TRY(attach());
    if (subscriber.active) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    subscriber = (struct CUpti_Subscriber_st){.active = true, .callback = callback, .user = user};
    *handle = &subscriber;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
    ENTER();
    LOCK();
    if (handle != &subscriber || !subscriber.active) return CUPTI_ERROR_INVALID_PARAMETER;
    subscriber = (struct CUpti_Subscriber_st){0};
    return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle handle,
                              CUpti_CallbackDomain domain) {
    ENTER();
    LOCK();
    if (handle != &subscriber || !subscriber.active) return CUPTI_ERROR_INVALID_PARAMETER;
    if (domain != CUPTI_CB_DOMAIN_DRIVER_API && domain != CUPTI_CB_DOMAIN_RUNTIME_API) {
        return CUPTI_ERROR_INVALID_PARAMETER;
    }
    subscriber.enabled[domain] = enable;
    return CUPTI_SUCCESS;
}
