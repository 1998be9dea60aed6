# Threads that wait for a Mutex, and then for the global VM lock. It writes its own backtrace of one to
# the file "truth".
LEDGER = Mutex.new

def audit
  LEDGER.synchronize { sleep 1.0 }
end

def look_up
  LEDGER.synchronize {}
end

def crunch
  finish = Time.now + 1.2
  100_000.times.sum { |number| number * number } while Time.now < finish
end

def named(name, stays: false, &work)
  Thread.new do
    Thread.current.name = name
    work.call
    # Ruby would hand the native thread to the next one, under another name.
    sleep if stays
  end
end

sleep 0.3
named("auditor", stays: true) { audit }
sleep 0.05
reader = named("reader", stays: true) { look_up }
sleep 0.05
File.write("truth", reader.backtrace_locations.map { |place| "#{File.basename(place.path)}:#{place.lineno}" }.uniq.reverse.join(";"))
sleep 1.0
cruncher = named("cruncher") { crunch }
named("ticker") { sleep 0.001 while cruncher.alive? }.join
