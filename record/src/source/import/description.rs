//! Makes sense of a `perf.data`'s features: the host, the tracepoints and the build ids.

use offtrace_format::{Nanos, Text};
use rustc_hash::FxHashMap;

use super::container::{FEATURE_BUILD_ID, FEATURE_TRACING_DATA, Metadata};
use crate::base::c_string::until_nul;
use crate::source::perf_record::Bytes;
use crate::source::tracepoint::{SwitchLayout, WakingLayout};

const HOSTNAME: u64 = 3;
const RELEASE: u64 = 4;
const ARCH: u64 = 6;
const CPU_COUNT: u64 = 7;
const COMMAND_LINE: u64 = 11;
const CLOCK_DATA: u64 = 29;
const SIMPLEPERF_INFO: u64 = 129;
const MISC_BUILD_ID_SIZE: u16 = 1 << 15;

pub struct Description {
    pub host: Text,
    pub release: Text,
    pub arch: Text,
    pub cpus: u32,
    pub command: Vec<Text>,
    pub is_of_simpleperf: bool,
    /// The wall clock, and the records' clock at the same instant.
    pub clocks: Option<(Nanos, Nanos)>,
    pub switch: Option<SwitchLayout>,
    /// simpleperf names the tracepoint, and stores neither its format nor its payload.
    pub switch_id: Option<u64>,
    /// `sched_waking`, or else `sched_wakeup`, which has the same fields.
    pub waking: Option<WakingLayout>,
    pub formats: Vec<(Text, Text)>,
    pub build_ids: FxHashMap<Text, Vec<u8>>,
}

impl Description {
    pub fn of(metadata: &Metadata) -> Self {
        let feature = |number| Bytes(metadata.features.get(&number).map_or(&[], Vec::as_slice));
        let text = |number| string(&mut feature(number)).unwrap_or_default();
        let format =
            |name| find_format(feature(FEATURE_TRACING_DATA).0, name).map(|text| (name, text));
        let switch = format("sched_switch");
        let waking = format("sched_waking").or_else(|| format("sched_wakeup"));
        let layout = switch.and_then(|(_, text)| SwitchLayout::parse(text).ok());

        let mut words = feature(COMMAND_LINE);
        let mut clocks = feature(CLOCK_DATA);
        Self {
            host: text(HOSTNAME),
            release: text(RELEASE),
            arch: text(ARCH),
            cpus: feature(CPU_COUNT).skip(4).and_then(Bytes::u32).unwrap_or(0),
            command: (0..words.u32().unwrap_or(0).min(1024))
                .map_while(|_| string(&mut words))
                .collect(),
            is_of_simpleperf: metadata.features.contains_key(&SIMPLEPERF_INFO),
            clocks: clocks.skip(8).and_then(|rest| Some((Nanos(rest.u64()?), Nanos(rest.u64()?)))),
            switch_id: layout
                .as_ref()
                .map(|layout| layout.id)
                .or_else(|| simpleperf_switch_id(feature(SIMPLEPERF_INFO).0)),
            switch: layout,
            waking: waking.and_then(|(_, text)| WakingLayout::parse(text).ok()),
            formats: switch
                .into_iter()
                .chain(waking)
                .map(|(name, text)| (name.into(), text.into()))
                .collect(),
            build_ids: build_ids(feature(FEATURE_BUILD_ID)),
        }
    }

    /// Only then can a file be recognized by its inode, and the kernel by its release.
    pub fn is_of_this_host(&self) -> bool {
        let system = rustix::system::uname();
        self.host.as_bytes() == system.nodename().to_bytes()
            && self.release.as_bytes() == system.release().to_bytes()
    }

    /// Only then can its registers be unwound here.
    pub fn is_of_this_arch(&self) -> bool {
        self.arch.as_bytes() == rustix::system::uname().machine().to_bytes()
    }
}

fn string(bytes: &mut Bytes) -> Option<Text> {
    let size = bytes.u32()?;
    bytes.take(size as usize).map(|padded| Text::new(until_nul(padded)))
}

/// The tracing data holds each `format` file behind its size.
fn find_format<'a>(tracing_data: &'a [u8], name: &str) -> Option<&'a str> {
    let start = memchr::memmem::find(tracing_data, format!("name: {name}\nID: ").as_bytes())?;
    let mut rest = Bytes(&tracing_data[start.checked_sub(8)?..]);
    let size = usize::try_from(rest.u64()?).ok()?;
    str::from_utf8(rest.take(size)?).ok()
}

/// From a line such as `sched:sched_switch,2,91`.
fn simpleperf_switch_id(info: &[u8]) -> Option<u64> {
    let mut lines = info.split(|&byte| byte == 0 || byte == b'\n');
    lines.find_map(|line| {
        str::from_utf8(line.strip_prefix(b"sched:sched_switch,2,")?).ok()?.parse().ok()
    })
}

fn build_ids(mut records: Bytes) -> FxHashMap<Text, Vec<u8>> {
    let next = || {
        let (misc, size) = (records.skip(4)?.u16()?, records.u16()?);
        let mut body = Bytes(records.take(usize::from(size).checked_sub(8)?)?);
        let padded = body.skip(4)?.take(24)?;
        // Where no size is stated, a shorter id is padded with zeros.
        let unpadded = [8, 16]
            .into_iter()
            .find(|&length| padded[length.into()..20].iter().all(|&byte| byte == 0));
        let length = if misc & MISC_BUILD_ID_SIZE == 0 {
            unpadded.unwrap_or(20)
        } else {
            padded[20].min(20)
        };
        Some((Text::new(until_nul(body.0)), padded[..length.into()].to_vec()))
    };
    std::iter::from_fn(next).collect()
}
