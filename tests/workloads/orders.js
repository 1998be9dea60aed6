// Waits 20 times for 20 ms, below two JavaScript functions.
const cell = new Int32Array(new SharedArrayBuffer(4));

function waitForStock() {
  Atomics.wait(cell, 0, 0, 20);
}

function placeOrder() {
  waitForStock();
}

for (let order = 0; order < 20; order++) placeOrder();
