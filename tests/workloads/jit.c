// A tiny JIT that puts two functions at one address, one after the other, and writes their map.
// With an argument it writes none, and prints the line that it would have written.
#include "truth.h"
#include <sys/mman.h>

// Sets up a frame, and calls its argument.
#if defined(__x86_64__)
static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
#else
static const uint32_t code[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#endif

FRAME void short_nap(void) { sleep_for(100 * MS); NO_TAIL_CALL; }
FRAME void long_nap(void) { sleep_for(200 * MS); NO_TAIL_CALL; }

int main(int argc, char **argv) {
    char *page = mmap((void *)0x70000000, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof code);
    __builtin___clear_cache(page, page + sizeof code);
    void (*run)(void (*)(void)) = (void *)page;
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    int map = argc > 1 ? 1 : open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
    (void)argv;

    dprintf(map, "%lx 40 first tenant\n", (long)page);
    run(short_nap);
    dprintf(map, "0x%lx 0x40 second tenant(int, long)\r\n%lx 40 half-written", (long)page, (long)page);
    // A file's time is too coarse to tell which name a wait has right after the write.
    sleep_for(30 * MS);
    run(long_nap);
    sleep_for(50 * MS);
}
