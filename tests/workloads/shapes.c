// Programs whose wall time depends on their waits in different ways.
//   shapes SHAPE [FUNCTION]    with a function, its waits are really removed
#include "truth.h"

#include <semaphore.h>

static const char *removed = "";

#define WAIT(name)                                                \
    FRAME void name(int64_t millis) {                             \
        if (strcmp(removed, #name) != 0) sleep_for(millis * MS);  \
        NO_TAIL_CALL;                                             \
    }
WAIT(fetch)
WAIT(decode)
WAIT(store)
WAIT(tick)

static void join_all(pthread_t *threads, int count) {
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

static void run_all(void *(*body)(void *), int count) {
    pthread_t threads[8];
    for (int i = 0; i < count; i++) threads[i] = start(body, i);
    join_all(threads, count);
}

static void *branch(void *number) {
    (number == (void *)0 ? fetch : number == (void *)1 ? decode : store)(100 - 30 * (intptr_t)number);
    return NULL;
}

// The joins after the first do not block.
static void fork_and_join(void) {
    for (int round = 0; round < 4; round++) run_all(branch, 3);
}

static pthread_barrier_t barrier;

// Who is second changes from round to round.
static void *phases(void *number) {
    for (int round = 0; round < 6; round++) {
        if (number == NULL) fetch(70);
        else decode((round + (intptr_t)number) % 2 ? 45 : 10);
        pthread_barrier_wait(&barrier);
    }
    return NULL;
}

static void meet_at_a_barrier(void) {
    pthread_barrier_init(&barrier, NULL, 3);
    run_all(phases, 3);
}

enum { ITEMS = 20 };
static sem_t room, items;

static void *end_of_queue(void *is_consumer) {
    name_thread(is_consumer ? "consumer" : "producer");
    for (int item = 0; item < ITEMS; item++) {
        if (!is_consumer) fetch(12);
        sem_wait(is_consumer ? &items : &room);
        sem_post(is_consumer ? &room : &items);
        if (is_consumer) store(20), decode(5);
    }
    return NULL;
}

static void bounded_queue(void) {
    sem_init(&room, 0, 3), sem_init(&items, 0, 0);
    run_all(end_of_queue, 2);
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void *take_turns(void *unused) {
    for (int round = 0; round < 10; round++) {
        pthread_mutex_lock(&lock);
        store(12), decode(4);
        pthread_mutex_unlock(&lock);
        fetch(20);
    }
    return NULL;
}

static void share_a_lock(void) { run_all(take_turns, 3); }

// A known miss: they start apart, so nobody waits for the lock until `fetch` is gone.
static void *lock_apart(void *number) {
    sleep_for((intptr_t)number * 15 * MS);
    for (int round = 0; round < 10; round++) {
        pthread_mutex_lock(&lock);
        store(10);
        pthread_mutex_unlock(&lock);
        fetch(35);
    }
    return NULL;
}

static void share_a_free_lock(void) { run_all(lock_apart, 3); }

static _Atomic int next_job;

// A known miss: without the long job, the other thread would take its share of the short ones.
static void *take_jobs(void *unused) {
    for (int job; (job = next_job++) <= 10;) job == 0 ? fetch(400) : store(40);
    return NULL;
}

static void share_jobs(void) { run_all(take_jobs, 2); }

static void *compute(void *unused) {
    for (int round = 0; round < 8; round++) fetch(55), spin_for(8 * MS);
    return NULL;
}

static void share_a_cpu(void) {
    pin(0);
    run_all(compute, 4);
}

static volatile int is_over;

static void *report_until_told(void *unused) {
    name_thread("metrics");
    while (!is_over) tick(10);
    return NULL;
}

static void stop_a_ticker(void) {
    pthread_t ticker = start(report_until_told, 0);
    for (int round = 0; round < 10; round++) fetch(20), store(25);
    is_over = 1;
    pthread_join(ticker, NULL);
}

FRAME void wait_for_deadline(int64_t deadline) {
    struct timespec time = {deadline / (1000 * MS), deadline % (1000 * MS)};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
    NO_TAIL_CALL;
}

static void keep_a_schedule(void) {
    int64_t began = now();
    for (int round = 1; round <= 40; round++) fetch(5), wait_for_deadline(began + round * 15 * MS);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } shapes[] = {{"fork", fork_and_join}, {"barrier", meet_at_a_barrier}, {"queue", bounded_queue},
                  {"lock", share_a_lock},  {"cpu", share_a_cpu},           {"ticker", stop_a_ticker},
                  {"schedule", keep_a_schedule}, {"free-lock", share_a_free_lock}, {"jobs", share_jobs}};
    if (argc > 2) removed = argv[2];
    int64_t began = now();
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++)
        if (strcmp(argv[1], shapes[i].name) == 0) shapes[i].run();
    report("wall", now() - began);
}
