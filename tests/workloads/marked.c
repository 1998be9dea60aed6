// Serves requests in two children that it forks anew for each batch, with USDT probes that fire only
// while their semaphore is raised. marked [REQUESTS [NAP_US [ON_INPUT]]]: with ON_INPUT, it says that
// it is ready and serves a batch for each line of its input.
#include "truth.h"
#include <sys/mman.h>

// What <sys/sdt.h> writes.
__attribute__((section(".probes"), used)) volatile unsigned short listeners;
__asm__(".pushsection .stapsdt.base,\"a\"\nsdt_base: .space 1\n.popsection");
#define USDT(name)                                                                            \
    if (listeners)                                                                            \
    __asm__ volatile("990: nop\n.pushsection .note.stapsdt,\"\",\"note\"\n.balign 4\n"        \
                     ".4byte 8, 994f-993f, 3\n.asciz \"stapsdt\"\n"                           \
                     "993: .8byte 990b, sdt_base, listeners\n.asciz \"shop\", \"" name "\", \"\"\n" \
                     "994: .balign 4\n.popsection" ::: "memory")

static int64_t nap, *totals;

FRAME void look_up(void) { if (nap) sleep_for(nap); NO_TAIL_CALL; }
// It ends in a jump, where `handle` has returns of its own.
FRAME void forward(void) { look_up(); }

FRAME int handle(int request) {
    if (request < 0) return 0;
    forward();
    NO_TAIL_CALL;
    return request;
}

FRAME void serve(long requests) {
    for (int request = 0; request < requests; request++) {
        int64_t start = now();
        USDT("request__start");
        handle(request);
        USDT("request__done");
        __sync_fetch_and_add(&totals[0], 1);
        __sync_fetch_and_add(&totals[1], now() - start);
    }
}

static void batch(long requests) {
    for (int child = 0; child < 2; child++)
        if (fork() == 0) serve(requests), _exit(0);
    while (wait(0) > 0) {}
}

int main(int argc, char **argv) {
    long requests = argument(argc, argv, 1, 20);
    nap = argument(argc, argv, 2, 5000) * 1000;
    totals = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (argc > 3) {
        report("ready", getpid());
        for (; getchar() != EOF; report("ready", listeners)) batch(requests);
    } else {
        batch(requests);
    }
    report("requests", totals[0]);
    report("request_time", totals[1]);
}
