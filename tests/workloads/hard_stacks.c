// `hard_stacks SHAPE` sleeps for 300 ms in `rest`, below `first` and a frame that is hard to unwind.
#include "truth.h"
#include <signal.h>
#include <sys/mman.h>

FRAME void rest(void) { sleep_for(300 * MS); NO_TAIL_CALL; }

#ifdef __x86_64__
// Both realign the stack. One keeps the old pointer on it, and the other in rbx.
void in_memory(void), in_register(void);
__asm__(".text\n.type in_memory, @function\nin_memory: .cfi_startproc\n"
        "mov %rsp, %rax\n.cfi_def_cfa_register rax\nsub $64, %rsp\nand $-64, %rsp\nmov %rax, 8(%rsp)\n"
        // The CFA is the word at rsp + 8, plus 8.
        ".cfi_escape 0x0f, 5, 0x77, 8, 0x06, 0x23, 8\n"
        "call rest\nmov 8(%rsp), %rsp\n.cfi_def_cfa rsp, 8\nret\n.cfi_endproc\n.size in_memory, .-in_memory\n"
        ".type in_register, @function\nin_register: .cfi_startproc\n"
        "push %rbx\n.cfi_def_cfa_offset 16\n.cfi_offset rbx, -16\nmov %rsp, %rbx\n.cfi_def_cfa_register rbx\n"
        "and $-64, %rsp\ncall keeps_rbx\nmov %rbx, %rsp\n.cfi_def_cfa_register rsp\npop %rbx\nret\n"
        ".cfi_endproc\n.size in_register, .-in_register\n"
        // No table, and no way to tell the frame's size. The frame pointer is still the caller's.
        ".type computed, @function\ncomputed:\n"
        "mov $24, %eax\nsub %rax, %rsp\ncall rest\nmov $24, %eax\nadd %rax, %rsp\nret\n.size computed, .-computed\n");
void computed(void);
FRAME void keeps_rbx(void) { rest(); __asm__ volatile("" ::: "rbx"); }
#endif

FRAME void untouched(void) {
    char room[24 << 10];
    __asm__ volatile("" : : "r"(room));
    rest();
    NO_TAIL_CALL;
}

FRAME void large(void) {
    volatile char room[300 << 10];
    for (size_t at = 0; at < sizeof room; at += 512) room[at] = 1;
    rest();
    NO_TAIL_CALL;
}

FRAME void handler(int unused) { rest(); NO_TAIL_CALL; }

FRAME void same_stack(void) {
    signal(SIGUSR1, handler);
    raise(SIGUSR1);
    NO_TAIL_CALL;
}

FRAME void other_stack(void) {
    CHECK(sigaltstack(&(stack_t){.ss_sp = malloc(100000), .ss_size = 100000}, 0) == 0);
    CHECK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, 0) == 0);
    raise(SIGUSR1);
    NO_TAIL_CALL;
}

// Replaces the page of `rest` with a copy that has no file.
FRAME void copied(void) {
    size_t bytes = getpagesize();
    void *page = (void *)((uintptr_t)rest & -bytes);
    void *copy = mmap(0, bytes, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mremap(memcpy(copy, page, bytes), bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, page) == page);
    CHECK(mprotect(page, bytes, PROT_READ | PROT_EXEC) == 0);
    rest();
    NO_TAIL_CALL;
}

static const struct { const char *name; void (*call)(void); } shapes[] = {
#ifdef __x86_64__
    {"in_memory", in_memory}, {"in_register", in_register}, {"computed", computed},
#endif
    {"untouched", untouched}, {"large", large}, {"other_stack", other_stack}, {"copied", copied},
    {"same_stack", same_stack},
};

FRAME void *first(void *shape) {
    for (size_t at = 0; at < sizeof shapes / sizeof *shapes; at++)
        if (!strcmp(shapes[at].name, shape)) shapes[at].call();
    return 0;
}

int main(int argc, char **argv) {
    pthread_t thread;
    return pthread_create(&thread, 0, first, argv[1]) || pthread_join(thread, 0);
}
