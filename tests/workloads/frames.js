// Waits and computes below functions that are interpreted at first, and optimized later. It writes its
// own stack trace to the file "truth".
const fs = require("fs");
const cell = new Int32Array(new SharedArrayBuffer(4));

class Shelf {
    weigh() {
        fs.writeFileSync("truth", new Error().stack ?? "");
        Atomics.wait(cell, 0, 0, 400);
    }
}

const stockUp = () => [new Shelf()].forEach(function eachShelf(shelf) { shelf.weigh(); });

function addUp() {
    let sum = 0;
    for (const end = process.cpuUsage().user + 800e3; process.cpuUsage().user < end; ) {
        for (let number = 0; number < 1e6; number++) sum = (sum + number * number) % 1009;
    }
    return sum;
}

setTimeout(function onTimer() {
    stockUp();
    process.exitCode = addUp() < 0 ? 1 : 0;
}, 200);
