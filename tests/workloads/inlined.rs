//! Sleeps 20 ms in a function that is inlined twice over.

mod store {
    #[inline(always)]
    fn wait_for_disk() {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }

    #[inline(always)]
    fn write_page() {
        wait_for_disk();
    }

    #[inline(never)]
    pub fn flush() {
        write_page();
        std::hint::black_box(());
    }
}

fn main() {
    store::flush();
    std::hint::black_box(());
}
