// Waits among a flood of switches, at sites that share an instruction and a stack pointer.
//
//   callers rare                  waits 4, 6 and 8 ms now and then, from three callers of one shape
//   callers libraries ONE OTHER   floods from one library, then from another at the same address
//   callers jit                   floods from JIT code, then from other code at the same address
//
// With -DPLUGIN=NAME it is such a library.
#include "truth.h"
#include <dlfcn.h>
#include <sys/mman.h>

#ifdef PLUGIN
FRAME void PLUGIN(void (*work)(void)) { work(); NO_TAIL_CALL; }
void (*entry)(void (*)(void)) = PLUGIN;
#else
static int there[2], back[2];
static int64_t flood_time;

FRAME void *echo(void *unused) {
    for (char byte; read(there[0], &byte, 1) == 1;) CHECK(write(back[1], &byte, 1) == 1);
    return unused;
}

FRAME void flood(void) {
    char byte = 0;
    for (int64_t end = now() + flood_time; now() < end;)
        CHECK(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1);
}

FRAME void shortest(void) { usleep(4000); NO_TAIL_CALL; }
FRAME void middling(void) { usleep(6000); NO_TAIL_CALL; }
FRAME void longest(void) { usleep(8000); NO_TAIL_CALL; }

FRAME void rare(void) {
    const char *names[] = {"shortest", "middling", "longest"};
    void (*callers[])(void) = {shortest, middling, longest};
    int64_t spent[3] = {0};
    // With two callers the flood's own site is mixed too, and draws on the same budget.
    flood_time = 300 * MS;
    flood();
    flood_time = 15 * MS;
    for (int round = 0; round < 90; round++) {
        flood();
        int64_t before = off_cpu_clock();
        callers[round % 3]();
        spent[round % 3] += off_cpu_clock() - before;
    }
    for (int at = 0; at < 3; at++) report(names[at], spent[at]);
}

// Reports how often the thread left its CPU in there.
FRAME void flood_from(void (*code)(void (*)(void)), const char *name) {
    struct rusage before, after;
    flood_time = 700 * MS;
    getrusage(RUSAGE_THREAD, &before);
    code(flood);
    getrusage(RUSAGE_THREAD, &after);
    report(name, after.ru_nvcsw + after.ru_nivcsw - before.ru_nvcsw - before.ru_nivcsw);
}

// Sets up a frame, and calls its argument.
#if defined(__x86_64__)
static const unsigned char jitted[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
#else
static const uint32_t jitted[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#endif

FRAME void replace_code(char **libraries) {
    char *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, jitted, sizeof jitted);
    __builtin___clear_cache(page, page + sizeof jitted);
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    int map = libraries[0] ? -1 : open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
    const char *names[] = {"first_tenant", "other_tenant"};
    void *address = 0;
    for (int at = 0; at < 2; at++) {
        void *library = libraries[0] ? dlopen(libraries[at], RTLD_NOW) : 0;
        void *code = library ? *(void **)dlsym(library, "entry") : page;
        CHECK(library || dprintf(map, "%lx 40 %s\n", (long)page, names[at]) > 0);
        CHECK(!address || code == address);
        flood_from(address = code, names[at]);
        if (library) dlclose(library);
    }
}

int main(int argc, char **argv) {
    CHECK(argc > 1 && pipe(there) == 0 && pipe(back) == 0);
    pin(0);
    start(echo, 0);
    strcmp(argv[1], "rare") == 0 ? rare() : replace_code(argv + 2);
}
#endif
