// Sleeps 20 ms in a function that is inlined twice over.
#include <unistd.h>

namespace store {
[[gnu::always_inline]] inline void wait_for_disk() { usleep(20000); }
[[gnu::always_inline]] inline void write_page() { wait_for_disk(); }

template <typename Key> struct Table {
    [[gnu::noipa]] int flush(Key key) {
        write_page();
        return key;
    }
};
}

int main() { return store::Table<int>().flush(1) - 1; }
