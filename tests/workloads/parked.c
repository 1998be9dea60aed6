// Threads that block at the ends of known call chains, for comparing unwinders. Each is named after
// its chain. The first line of input starts them, and the second ends the program.
#define _GNU_SOURCE
#include <alloca.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noinline, used))
#define NO_TAIL_CALL(number) __asm__ volatile("" : : "r"(number) : "memory")

static pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER, unheld = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
static int silent[2];
static volatile int size = 200;

FRAME void in_sleep(void) { nanosleep(&(struct timespec){1000, 0}, 0); NO_TAIL_CALL(1); }
FRAME void in_lock(void) { pthread_mutex_lock(&held); NO_TAIL_CALL(2); }
FRAME void in_poll(void) { poll(&(struct pollfd){silent[0], POLLIN, 0}, 1, -1); NO_TAIL_CALL(3); }
FRAME void in_stdio(void) { NO_TAIL_CALL(fgetc(fdopen(silent[0], "r"))); }

FRAME void in_condition(void) {
    pthread_mutex_lock(&unheld);
    pthread_cond_wait(&never, &unheld);
    NO_TAIL_CALL(4);
}

FRAME void in_alloca(void) {
    char *room = alloca(size);
    NO_TAIL_CALL(room);
    in_sleep();
    NO_TAIL_CALL(room);
}

FRAME void in_aligned(void) {
    _Alignas(128) char room[128];
    NO_TAIL_CALL(room);
    in_poll();
    NO_TAIL_CALL(room);
}

FRAME int in_compare(const void *one, const void *other) { in_lock(); return one < other; }
FRAME void in_sort(void) { qsort((int[]){1, 2}, 2, sizeof(int), in_compare); NO_TAIL_CALL(5); }
FRAME void in_handler(int number) { in_sleep(); NO_TAIL_CALL(number); }
FRAME void in_raise(void) { raise(SIGUSR1); NO_TAIL_CALL(6); }

FRAME void in_recursion(int depth) {
    depth > 0 ? in_recursion(depth - 1) : in_condition();
    NO_TAIL_CALL(7);
}

FRAME void in_descent(void) { in_recursion(size / 100); NO_TAIL_CALL(8); }

static const struct chain { const char *name; void (*first)(void); } chains[] = {
    {"sleep", in_sleep}, {"lock", in_lock}, {"stdio", in_stdio}, {"alloca", in_alloca},
    {"aligned", in_aligned}, {"sort", in_sort}, {"raise", in_raise}, {"descent", in_descent},
};

FRAME void *in_thread(void *argument) {
    const struct chain *chain = argument;
    pthread_setname_np(pthread_self(), chain->name);
    chain->first();
    NO_TAIL_CALL(9);
    return 0;
}

int main(void) {
    if (pipe(silent) || pthread_mutex_lock(&held)) return 1;
    signal(SIGUSR1, in_handler);
    printf("ready %d\n", getpid());
    fflush(stdout);
    getchar();
    for (size_t at = 0; at < sizeof chains / sizeof *chains; at++)
        pthread_create(&(pthread_t){0}, 0, in_thread, (void *)&chains[at]);
    getchar();
    _exit(0);
}
