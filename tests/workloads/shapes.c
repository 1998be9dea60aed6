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

enum { ITEMS = 40 };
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

// They start apart, so nobody waits for the lock until `fetch` is gone.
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

// The same with other code under the lock in each thread.
static void *lock_in_two_places(void *number) {
    sleep_for((intptr_t)number * 30 * MS);
    for (int round = 0; round < 7; round++) {
        pthread_mutex_lock(&lock);
        (number ? store : decode)(14);
        pthread_mutex_unlock(&lock);
        fetch(46);
    }
    return NULL;
}

static void share_a_lock_in_two_places(void) { run_all(lock_in_two_places, 2); }

static sem_t connections;

// Two connections are enough for four threads, until `fetch` is gone.
static void *use_a_connection(void *number) {
    sleep_for((intptr_t)number * 18 * MS);
    for (int round = 0; round < 6; round++) {
        sem_wait(&connections);
        store(26);
        sem_post(&connections);
        fetch(46);
    }
    return NULL;
}

static void share_connections(void) {
    sem_init(&connections, 0, 2);
    run_all(use_a_connection, 4);
}

static _Atomic int next_job;

// Without the long job, the other thread would take its share of the short ones.
static void *take_jobs(void *unused) {
    for (int job; (job = next_job++) <= 10;) job == 0 ? fetch(400) : store(40);
    return NULL;
}

static void share_jobs(void) { run_all(take_jobs, 2); }

static sem_t submitted, completed;

static void *serve_jobs(void *unused) {
    for (;;) {
        sem_wait(&submitted);
        if (next_job++ < 2) fetch(210);
        else decode(12), store(11);
        sem_post(&completed);
    }
    return NULL;
}

// The workers outlive two batches of jobs, and are idle before each.
static void submit_to_a_pool(void) {
    for (int i = 0; i < 3; i++) start(serve_jobs, 0);
    for (int batch = 0; batch < 2; batch++) {
        tick(10);
        next_job = 0;
        for (int job = 0; job < 11; job++) sem_post(&submitted);
        for (int job = 0; job < 11; job++) sem_wait(&completed);
    }
}

// As `xargs -P 2` does.
static void fork_into_slots(void) {
    for (int job = 0; job < 11; job++) {
        if (job >= 2) wait(NULL);
        if (fork() == 0) job == 0 ? fetch(380) : store(35), _exit(0);
    }
    while (wait(NULL) > 0) {}
}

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

static void *load_and_tell(void *unused) {
    name_thread("loader");
    fetch(300), store(100);
    is_over = 1;
    return NULL;
}

static void poll_a_flag(void) {
    start(load_and_tell, 0);
    while (!is_over) tick(7);
}

FRAME void sleep_the_rest(int64_t nanos) {
    if (nanos > 0) sleep_for(nanos);
    NO_TAIL_CALL;
}

static void fill_periods(int64_t period, int64_t resolution) {
    for (int round = 0; round < 16; round++) {
        int64_t began = now();
        fetch(14);
        sleep_the_rest(period - (now() - began) / resolution * resolution);
    }
}

static void fill_periods_exactly(void) { fill_periods(23 * MS, 1); }
static void fill_periods_in_milliseconds(void) { fill_periods(25 * MS, MS); }

static void fill_one_period(void) {
    int64_t began = now();
    fetch(120), fetch(120), store(20);
    sleep_the_rest(began + 400 * MS - now());
}

static void loop_until_a_deadline(void) {
    for (int64_t end = now() + 400 * MS; now() < end;) fetch(13), store(5);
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
                  {"schedule", keep_a_schedule}, {"free-lock", share_a_free_lock}, {"jobs", share_jobs},
                  {"two-places", share_a_lock_in_two_places}, {"connections", share_connections},
                  {"pool", submit_to_a_pool}, {"slots", fork_into_slots}, {"poll", poll_a_flag},
                  {"periods", fill_periods_exactly}, {"coarse-periods", fill_periods_in_milliseconds},
                  {"one-period", fill_one_period}, {"deadline", loop_until_a_deadline}};
    if (argc > 2) removed = argv[2];
    int64_t began = now();
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++)
        if (strcmp(argv[1], shapes[i].name) == 0) shapes[i].run();
    report("wall", now() - began);
}
