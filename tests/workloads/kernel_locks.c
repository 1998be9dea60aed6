// Threads that hang on the kernel's locks, named after their calls. It makes files in the current
// folder, prints "ready PID", and ends with its input.
#include "truth.h"
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

static int file, memory_file, folder;
static char *missing_pages;

#define CALLER(name, call) \
    void *on_##name(void *unused) { name_thread(#name); return call < 0 ? unused : NULL; }

// Each of these holds a lock while it waits for a page of its buffer, which never comes.
CALLER(hold_file, write(file, missing_pages, 1))
CALLER(hold_memory, write(memory_file, missing_pages, 1))
CALLER(hold_folder, syscall(SYS_getdents64, folder, missing_pages, 4096))

CALLER(write, pwrite(file, "x", 1, 0))
CALLER(write_memory, pwrite(memory_file, "x", 1, 0))
CALLER(seek, lseek(file, 0, SEEK_SET))
CALLER(truncate, ftruncate(file, 1))
CALLER(fallocate, fallocate(file, 0, 0, 1))
CALLER(chmod, fchmod(file, 0600))
CALLER(setxattr, fsetxattr(file, "user.a", "b", 1, 0))
CALLER(create, openat(folder, "new", O_CREAT | O_WRONLY, 0600))
CALLER(mkdir, mkdirat(folder, "inner", 0700))
CALLER(unlink, unlinkat(folder, "old", 0))
CALLER(rename, renameat(folder, "old", folder, "older"))
CALLER(lookup, faccessat(folder, "absent", F_OK, 0))

int main(void) {
    long size = getpagesize();
    missing_pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int faults = syscall(SYS_userfaultfd, 0);
    struct uffdio_api api = {.api = UFFD_API};
    struct uffdio_register range = {{(uintptr_t)missing_pages, size}, UFFDIO_REGISTER_MODE_MISSING};
    CHECK(ioctl(faults, UFFDIO_API, &api) == 0 && ioctl(faults, UFFDIO_REGISTER, &range) == 0);
    CHECK(mkdir("folder", 0700) == 0 && (folder = open("folder", O_RDONLY)) >= 0);
    CHECK((file = open("file", O_CREAT | O_WRONLY, 0600)) >= 0);
    CHECK((memory_file = memfd_create("file", 0)) >= 0);

    void *(*holders[])(void *) = {on_hold_file, on_hold_memory, on_hold_folder};
    for (size_t i = 0; i < sizeof holders / sizeof *holders; i++) {
        struct uffd_msg fault;
        start(holders[i], 0);
        CHECK(read(faults, &fault, sizeof fault) > 0);
    }
    // The folder's holder shares its lock, so a lookup waits only behind a writer.
    void *(*waiters[])(void *) = {on_write, on_write_memory, on_seek, on_truncate, on_fallocate, on_chmod,
                                  on_setxattr, on_create, on_mkdir, on_unlink, on_rename, on_lookup};
    for (size_t i = 0; i < sizeof waiters / sizeof *waiters; i++) {
        start(waiters[i], 0);
        sleep_for(20 * MS);
    }
    report("ready", getpid());
    getchar();
    close(faults);
}
