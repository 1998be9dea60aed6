// Compiles 100 functions that call each other, with a sleep innermost, and describes them in a
// jitdump file for `perf inject --jit`.
#include "truth.h"
#include <elf.h>
#include <sys/mman.h>

// Sets up a frame, and calls the function that follows 32 bytes on. The last one calls its argument.
#if defined(__x86_64__)
#define MACHINE EM_X86_64
static const unsigned char link_code[] = {0x55, 0x48, 0x89, 0xe5, 0xe8, 23, 0, 0, 0, 0x5d, 0xc3};
static const unsigned char last_code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
#else
#define MACHINE EM_AARCH64
static const uint32_t link_code[] = {0xa9bf7bfd, 0x910003fd, 0x94000006, 0xa8c17bfd, 0xd65f03c0};
static const uint32_t last_code[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#endif
enum { FUNCTIONS = 100, BYTES = 32 };

struct file_header { uint32_t magic, version, bytes, machine, unused, pid; uint64_t time, flags; };
struct code_load {
    uint32_t kind, bytes;
    uint64_t time;
    uint32_t pid, tid;
    uint64_t mapped_at, code_at, code_bytes, number;
    char name[16], code[BYTES];
};

FRAME void nap(void) { sleep_for(50 * MS); NO_TAIL_CALL; }

int main(void) {
    char path[32];
    snprintf(path, sizeof path, "jit-%d.dump", getpid());
    int file = open(path, O_RDWR | O_CREAT, 0644);
    struct file_header header = {0x4a695444, 1, sizeof header, MACHINE, 0, getpid(), now(), 0};
    CHECK(write(file, &header, sizeof header) > 0);
    // perf finds the file by this mapping.
    CHECK(mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0) != MAP_FAILED);
    char *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int number = 0; number < FUNCTIONS; number++) {
        char *at = page + BYTES * number;
        if (number + 1 < FUNCTIONS) memcpy(at, link_code, sizeof link_code);
        else memcpy(at, last_code, sizeof last_code);
        struct code_load load = {0, sizeof load, now(), getpid(), getpid(), (uintptr_t)at, (uintptr_t)at, BYTES, number, "", ""};
        snprintf(load.name, sizeof load.name, "compiled_%06d", number);
        memcpy(load.code, at, BYTES);
        CHECK(write(file, &load, sizeof load) > 0);
    }
    __builtin___clear_cache(page, page + 4096);
    ((void (*)(void (*)(void)))page)(nap);
    NO_TAIL_CALL;
}
