// A pool of workers serves 600 requests, each of which queries a backend.
//   requests [TROUBLE [QUERY_MICROS]]
// One in 200 also meets 20 ms of trouble: 1 is a wait of its own, and 2 one behind a janitor.
#include "truth.h"

#include <semaphore.h>

enum { REQUESTS = 600, WORKERS = 3 };
static sem_t queued, answered, to_janitor, from_janitor;
static long trouble, query_micros, served, busy;

FRAME void take_request(void) { sem_wait(&queued), ({ NO_TAIL_CALL; }); }
FRAME void query_backend(void) { sleep_for(query_micros * 1000), ({ NO_TAIL_CALL; }); }
FRAME void flush_cache(void) { sleep_for(20 * MS), ({ NO_TAIL_CALL; }); }
FRAME void ask_janitor(void) { sem_post(&to_janitor), sem_wait(&from_janitor), ({ NO_TAIL_CALL; }); }

FRAME void handle(void) {
    int64_t began = now();
    query_backend();
    if (++served % 200 == 100 && trouble) (trouble == 1 ? flush_cache : ask_janitor)();
    busy += now() - began;
}

static void *work(void *number) {
    char name[] = "worker-0";
    name[7] += (intptr_t)number;
    name_thread(name);
    for (;;) take_request(), handle(), sem_post(&answered);
    return NULL;
}

static void *tidy(void *unused) {
    name_thread("janitor");
    for (;;) sem_wait(&to_janitor), flush_cache(), sem_post(&from_janitor);
    return NULL;
}

int main(int argc, char **argv) {
    trouble = argument(argc, argv, 1, 0), query_micros = argument(argc, argv, 2, 1000);
    for (int i = 0; i < WORKERS; i++) start(work, i);
    start(tidy, 0);
    // A worker has to be back in its wait, or two requests would be one busy period.
    for (int i = 0; i < REQUESTS; i++) sleep_for(MS / 5), sem_post(&queued), sem_wait(&answered);
    sleep_for(5 * MS);
    report("requests", served);
    report("busy", busy);
}
