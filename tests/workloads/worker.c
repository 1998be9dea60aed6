// Runs three times as long in one function as in another, sleeps, and has a thread touch pages.
#include "truth.h"
#include <sys/mman.h>

FRAME void heavy_work(void) { spin_for(30 * MS); NO_TAIL_CALL; }
FRAME void light_work(void) { spin_for(10 * MS); NO_TAIL_CALL; }
FRAME void rest(void) { sleep_for(20 * MS); NO_TAIL_CALL; }

FRAME void *touch(void *pages) {
    name_thread("toucher");
    size_t size = (intptr_t)pages * getpagesize();
    volatile char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)memory, size, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < size; at += getpagesize()) memory[at] = 1;
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    report("toucher_faults", usage.ru_minflt + usage.ru_majflt);
    return NULL;
}

int main(void) {
    for (int round = 0; round < 10; round++) {
        heavy_work();
        light_work();
        rest();
    }
    pthread_join(start(touch, 2000), NULL);
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    report("switches", usage.ru_nvcsw + usage.ru_nivcsw);
    report("cpu_time", cpu_time());
}
