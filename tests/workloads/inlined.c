// Sleeps 20 ms in a function that is inlined twice over.
#include <unistd.h>

static inline __attribute__((always_inline)) void wait_for_disk(void) { usleep(20000); }
static inline __attribute__((always_inline)) void write_page(void) { wait_for_disk(); }

static __attribute__((noipa)) int flush(int result) {
    write_page();
    return result;
}

int main(void) { return flush(1) - 1; }
