// Two callers reach one wait with the same registers, and differ only far up the stack.
//
//   wrappers DEPTH FRAME_BYTES USUAL_MS
//
// `usual` waits USUAL_MS, or as briefly as it can. `rare` waits 40 ms, ten times. Another pair of
// threads keeps the CPU switching.
#include "truth.h"
#include <alloca.h>

static int depth, frame_bytes;

struct line {
    int there[2], back[2];
};

FRAME void *echo(void *pointer) {
    struct line *line = pointer;
    for (char millis; read(line->there[0], &millis, 1) == 1;) {
        if (millis) sleep_for(millis * MS);
        CHECK(write(line->back[1], &millis, 1) == 1);
    }
    return 0;
}

static void connect_echo(struct line *line) {
    CHECK(pipe(line->there) == 0 && pipe(line->back) == 0);
    start(echo, (intptr_t)line);
}

FRAME void wrapper(struct line *line, char millis, int levels) {
    volatile char *frame = alloca(frame_bytes);
    for (int at = 0; at < frame_bytes; at += 512) frame[at] = 0;
    if (levels) wrapper(line, millis, levels - 1);
    else CHECK(write(line->there[1], &millis, 1) == 1 && read(line->back[0], &millis, 1) == 1);
    NO_TAIL_CALL;
}

FRAME void usual(struct line *line, char millis) { wrapper(line, millis, depth); NO_TAIL_CALL; }
FRAME void rare(struct line *line, char millis) { wrapper(line, millis, depth); NO_TAIL_CALL; }

FRAME void *flood(void *unused) {
    static struct line line;
    connect_echo(&line);
    for (;;) wrapper(&line, 0, 0);
    return unused;
}

int main(int argc, char **argv) {
    static struct line line;
    depth = argument(argc, argv, 1, 0), frame_bytes = argument(argc, argv, 2, 16);
    int usual_millis = argument(argc, argv, 3, 0);
    pin(0);
    connect_echo(&line);
    start(flood, 0);
    int64_t spent = 0, usual_waits = 0;
    for (int round = 0; round < 10; round++) {
        for (int64_t end = now() + (round ? 50 : 400) * MS; now() < end;) {
            int64_t began = now();
            usual(&line, usual_millis);
            usual_waits += now() - began >= 39 * MS;
        }
        int64_t before = off_cpu_clock();
        rare(&line, 40);
        spent += off_cpu_clock() - before;
    }
    report("rare", spent);
    report("long_usual_waits", usual_waits);
}
