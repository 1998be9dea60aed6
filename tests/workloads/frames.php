<?php
// Sleeps below known functions, and writes its own backtrace to the file "truth".
class Shelf
{
    public function weigh(): void
    {
        $lines = array_map(fn (array $frame): int => $frame["line"], debug_backtrace());
        file_put_contents("truth", implode(";", array_reverse([__LINE__ + 1, ...$lines])));
        usleep(400000);
    }
}

function stock_up(): void
{
    (new Shelf())->weigh();
}

usleep(200000);
stock_up();
