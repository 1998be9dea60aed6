//! Which file a wait on a descriptor is put down to.

use offtrace_format::{Descriptor, EventKind, Nanos, Object, Waker};
use offtrace_tests::Lab;
use offtrace_tests::synthetic::{START, event, fork, sleep, to_trace};

#[test]
fn a_descriptor_that_is_replaced_during_a_wait_keeps_its_first_name() {
    let (lab, at) = (Lab::default(), |millis| START + Nanos::from_millis(millis));
    let mut events = vec![fork(START, 10, "reader"), event(START, 10, EventKind::SwitchIn)];
    let end = sleep(&mut events, (10, 1), (at(1), at(500), Nanos(10)), Waker::Timer);
    let EventKind::SwitchOut(out) = &mut events[2].kind else { panic!() };
    out.sample.as_mut().unwrap().object = Some(Object::Descriptor(3));
    for (millis, target) in [(5, "/run/orders"), (300, "/var/log/shop")] {
        let reading = Descriptor { since: at(millis), number: 3, target: target.into() };
        events.push(event(at(millis + 1), 10, EventKind::Descriptor(reading.into())));
    }
    events.sort_by_key(|event| event.time);
    lab.write("offcpu.trace", to_trace(&events, end + Nanos(1000)));
    assert_eq!(lab.json("longest")[0]["object"], "/run/orders");
}
