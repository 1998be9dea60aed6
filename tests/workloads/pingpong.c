// Two threads pass a byte back and forth on one CPU, from stacks of 25 frames.
//
// pingpong [-n ROUNDS] [-t MILLISECONDS] [-s STALLS] [-c PERIOD] [-d DISTINCT] [-q QUIET_WAITS] [-w]
//   -s  hides so many stalls of 100 ms among the short waits
//   -c  waits in `odd_one_out` once in every PERIOD rounds
//   -d  cycles through so many distinct stacks
//   -q  ends with so many waits of 5 ms
//   -w  reports its pid, and waits for a line before it starts
#include "truth.h"
#include <sys/stat.h>

static int there[2], back[2];
static long rounds = 150000, millis, stalls, period, distinct = 1, quiet_waits;
static int64_t stalled, pong_off_cpu, pong_switches, pong_sleeps;

HELPER void exchange(int out, int in) {
    char byte = 0;
    CHECK(write(out, &byte, 1) == 1 && read(in, &byte, 1) == 1);
}

HELPER int64_t switch_count(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw + usage.ru_nivcsw;
}

HELPER int64_t sleep_count(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

FRAME void usual(void) { exchange(there[1], back[0]); NO_TAIL_CALL; }
FRAME void odd_one_out(void) { exchange(there[1], back[0]); NO_TAIL_CALL; }
FRAME void stall(void) { sleep_for(100 * MS); NO_TAIL_CALL; }
FRAME void calm(void) { sleep_for(5 * MS); NO_TAIL_CALL; }

// Each bit of `path` chooses one of two frames.
FRAME void right(int depth, long path, void (*leaf)(void));
FRAME void left(int depth, long path, void (*leaf)(void)) {
    depth == 0 ? leaf() : (path & 1 ? right : left)(depth - 1, path >> 1, leaf);
    NO_TAIL_CALL;
}
FRAME void right(int depth, long path, void (*leaf)(void)) {
    depth == 0 ? leaf() : (path & 1 ? right : left)(depth - 1, path >> 1, leaf);
    NO_TAIL_CALL;
}

FRAME void echo(void) {
    for (char byte; read(there[0], &byte, 1) == 1;) CHECK(write(back[1], &byte, 1) == 1);
}

FRAME void *pong(void *unused) {
    name_thread("pong");
    int64_t before = off_cpu_clock();
    left(20, 0, echo);
    pong_off_cpu = off_cpu_clock() - before;
    pong_switches = switch_count();
    pong_sleeps = sleep_count();
    return unused;
}

int main(int argc, char **argv) {
    for (int option; (option = getopt(argc, argv, "n:t:s:c:d:q:w")) != -1;) {
        long *settings[] = {&rounds, &millis, &stalls, &period, &distinct, &quiet_waits};
        const char *letters = "ntscdq", *letter = strchr(letters, option);
        if (letter) *settings[letter - letters] = atol(optarg);
        if (option == 'w') report("ready", getpid()), getchar();
    }
    pin(0);
    name_thread("ping");
    CHECK(pipe(there) == 0 && pipe(back) == 0);
    pthread_t partner = start(pong, 0);
    int64_t begin = now(), off_cpu_before = off_cpu_clock(), sleeps_before = sleep_count();
    for (long round = 0; millis ? round % 64 || now() < begin + millis * MS : round < rounds; round++) {
        left(20, round % distinct, period && round % period == 0 ? odd_one_out : usual);
        if (stalls && round % (rounds / stalls) == rounds / stalls / 2) {
            int64_t before = off_cpu_clock();
            stall();
            stalled += off_cpu_clock() - before;
        }
    }
    int64_t elapsed = now() - begin, sleeps = sleep_count() - sleeps_before;
    struct stat pipe_of_pong;
    CHECK(fstat(there[0], &pipe_of_pong) == 0);
    for (long i = 0; i < quiet_waits; i++) calm();
    close(there[1]);
    pthread_join(partner, NULL);
    report("elapsed", elapsed);
    report("stall", stalled);
    report("ping_off_cpu", off_cpu_clock() - off_cpu_before);
    report("pong_off_cpu", pong_off_cpu);
    report("ping_sleeps", sleeps);
    report("pong_sleeps", pong_sleeps);
    report("pong_pipe", pipe_of_pong.st_ino);
    report("switches", switch_count() + pong_switches);
}
