//! The same as `parked.c`, in Rust.

use std::hint::black_box;
use std::sync::{Mutex, mpsc};

static HELD: Mutex<()> = Mutex::new(());

#[unsafe(no_mangle)]
#[inline(never)]
fn in_sleep() {
    std::thread::sleep(std::time::Duration::from_secs(1000));
    black_box(1);
}

#[unsafe(no_mangle)]
#[inline(never)]
fn in_lock() {
    black_box(HELD.lock().is_ok());
}

#[unsafe(no_mangle)]
#[inline(never)]
fn in_channel() {
    let (_sender, receiver) = mpsc::channel::<u8>();
    black_box(receiver.recv().is_ok());
}

#[unsafe(no_mangle)]
#[inline(never)]
fn in_thread(first: fn()) {
    black_box(first)();
    black_box(2);
}

fn main() {
    let (_guard, mut lines) = (HELD.lock(), std::io::stdin().lines());
    println!("ready {}", std::process::id());
    lines.next();
    for (name, first) in [("sleep", in_sleep as fn()), ("lock", in_lock), ("channel", in_channel)] {
        std::thread::Builder::new().name(name.into()).spawn(move || in_thread(first)).unwrap();
    }
    lines.next();
    std::process::exit(0);
}
