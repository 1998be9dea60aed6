// A tiny JIT that forks. The child and the grandchild run inherited code, which the parent then
// replaces with its own. With an argument, the child says that it is ready and waits for its input.
#include "truth.h"
#include <sys/mman.h>

// Sets up a frame, and calls its argument.
#if defined(__x86_64__)
static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
#else
static const uint32_t code[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#endif
typedef void (*Compiled)(void (*)(void));

FRAME void in_parent(void) { sleep_for(20 * MS); NO_TAIL_CALL; }
FRAME void in_child(void) { sleep_for(20 * MS); NO_TAIL_CALL; }
FRAME void in_grandchild(void) { sleep_for(20 * MS); NO_TAIL_CALL; }
FRAME void after_compiling(void) { sleep_for(20 * MS); NO_TAIL_CALL; }

static Compiled compile(char *place, const char *name) {
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    int map = open(path, O_WRONLY | O_CREAT | O_APPEND, 0644);
    memcpy(place, code, sizeof code);
    __builtin___clear_cache(place, place + sizeof code);
    dprintf(map, "%lx 40 %s\n", (long)place, name);
    close(map);
    // A file's time is too coarse to tell what came first right after the write.
    sleep_for(40 * MS);
    return (Compiled)place;
}

int main(int argc, char **argv) {
    (void)argv;
    char *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    Compiled handler = compile(page, "handler"), reused = compile(page + 64, "from before");
    if (fork()) {
        sleep_for(40 * MS);
        compile(page + 64, "of the parent")(in_parent);
        return wait(0) < 0;
    }
    sleep_for(100 * MS);
    if (argc > 1) {
        compile(page + 128, "elsewhere");
        report("ready", getpid());
        getchar();
    }
    handler(in_child);
    reused(in_child);
    compile(page + 64, "of the child")(after_compiling);
    if (fork()) return wait(0) < 0;
    handler(in_grandchild);
    reused(in_grandchild);
}
