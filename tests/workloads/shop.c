// A small server with a hidden cause: clerks queue for a lock whose holder sleeps.
// `shop PARKED ROUNDS` adds workers that wait for a job that never comes.
#include "truth.h"

static pthread_mutex_t ledger = PTHREAD_MUTEX_INITIALIZER, catalog = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t jobs = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_job = PTHREAD_COND_INITIALIZER;
static _Atomic int64_t ledger_wait, catalog_wait;
static volatile int is_closing;

HELPER void timed_visit(pthread_mutex_t *mutex, _Atomic int64_t *total) {
    int64_t before = off_cpu_clock();
    pthread_mutex_lock(mutex);
    *total += off_cpu_clock() - before;
    pthread_mutex_unlock(mutex);
}

FRAME void book_sale(void) { timed_visit(&ledger, &ledger_wait); NO_TAIL_CALL; }
FRAME void look_up_price(void) { timed_visit(&catalog, &catalog_wait); NO_TAIL_CALL; }
FRAME void call_the_bank(void) { sleep_for(30 * MS); NO_TAIL_CALL; }
FRAME void call_the_supplier(void) { sleep_for(8 * MS); NO_TAIL_CALL; }
FRAME void wait_for_customer(void) { poll(NULL, 0, 2); NO_TAIL_CALL; }
FRAME void wrap_parcel(void) { spin_for(MS / 2); NO_TAIL_CALL; }

FRAME void *clerk(void *unused) {
    name_thread("clerk");
    while (!is_closing) {
        wait_for_customer();
        look_up_price();
        book_sale();
        wrap_parcel();
    }
    return unused;
}

FRAME void *audit(void *rounds) {
    name_thread("auditor");
    for (intptr_t round = 0; round < (intptr_t)rounds; round++) {
        pthread_mutex_lock(&ledger);
        call_the_bank();
        pthread_mutex_unlock(&ledger);
        pthread_mutex_lock(&catalog);
        call_the_supplier();
        pthread_mutex_unlock(&catalog);
        wait_for_customer();
    }
    is_closing = 1;
    return NULL;
}

FRAME void *wait_for_job(void *unused) {
    name_thread("parked");
    pthread_mutex_lock(&jobs);
    for (;;) pthread_cond_wait(&has_job, &jobs);
    return unused;
}

int main(int argc, char **argv) {
    for (long i = argument(argc, argv, 1, 0); i > 0; i--) start(wait_for_job, 0);
    pthread_t staff[] = {start(clerk, 0), start(clerk, 0), start(clerk, 0), start(audit, argument(argc, argv, 2, 20))};
    for (int i = 0; i < 4; i++) pthread_join(staff[i], NULL);
    report("book_sale", ledger_wait);
    report("look_up_price", catalog_wait);
    report("ledger", (intptr_t)&ledger);
    report("catalog", (intptr_t)&catalog);
}
