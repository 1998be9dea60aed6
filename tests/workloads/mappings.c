// `mappings COUNT [LIBRARY]` reports that it is ready, and waits for a line. It then makes so many
// executable mappings, loads the library among them, reports that, and waits for another line.
// Last, it sleeps in the library, or else in `rest`.
#include "truth.h"
#include <dlfcn.h>
#include <sys/mman.h>

FRAME void rest(void) { sleep_for(100 * MS); NO_TAIL_CALL; }

int main(int argc, char **argv) {
    report("ready", getpid());
    getchar();
    for (long i = argument(argc, argv, 1, 0); i > 0; i--) {
        // Neighbours differ, so that the kernel does not merge them.
        int rights = PROT_READ | PROT_EXEC | (i % 2 ? PROT_WRITE : 0);
        CHECK(mmap(0, 4096, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
        if (i % 200 == 0) sleep_for(MS);
    }
    void *library = argc > 2 ? dlopen(argv[2], RTLD_NOW) : 0;
    void (**entry)(void (*)(void)) = library ? dlsym(library, "entry") : 0;
    report("ready", getpid());
    getchar();
    for (int i = 0; i < 3; i++) entry ? (*entry)(rest) : rest();
}
