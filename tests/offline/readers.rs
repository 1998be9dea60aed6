//! Reads the outputs back, for tests that need no other program.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use offtrace_analyze::{Query, View};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use prost::encoding::{WireType, decode_key, decode_varint};
use serde_json::{Value, json};

#[track_caller]
pub fn bytes(query: &Query, view: View) -> Vec<u8> {
    let mut out = Vec::new();
    query.write(&view, &mut out).unwrap();
    out
}

#[track_caller]
pub fn text(query: &Query, view: View) -> String {
    String::from_utf8(bytes(query, view)).unwrap()
}

#[track_caller]
pub fn json(query: &Query, view: View) -> Value {
    serde_json::from_slice(&bytes(query, view)).unwrap()
}

/// What the report's script draws from.
pub fn read_report(page: &str) -> Value {
    let data = page.split_once("type=\"application/json\">").unwrap().1;
    serde_json::from_str(data.split_once("</script>").unwrap().0).unwrap()
}

/// The off-CPU and lost time of a report in which nothing is merged.
pub fn report_total(report: &Value) -> u64 {
    let numbers = |key: &str| {
        Vec::from_iter(report[key].as_array().unwrap().iter().map(|it| it.as_i64().unwrap()))
    };
    let [lines, bands, slices, shares] = ["lines", "bands", "slices", "shares"].map(numbers);
    let category = |line: i64| {
        &report["categories"][bands[2 * lines[2 * line as usize] as usize + 1] as usize][0]
    };
    let (mut rest, mut total) = (&slices[..], shares.chunks(3).map(|share| share[2]).sum::<i64>());
    while let [_, line, length, ..] = *rest {
        let is_wait = line < 0 || !category(line).as_str().unwrap().starts_with('[');
        total += if is_wait { length + rest[4] } else { 0 };
        rest = &rest[if is_wait { 9 } else { 3 }..];
    }
    total as u64
}

/// As an array of objects.
pub fn read_parquet(path: &Path) -> Value {
    let file = SerializedFileReader::new(std::fs::File::open(path).unwrap()).unwrap();
    let value = |field: &Field| match field {
        Field::Long(number) => json!(number),
        Field::Str(text) => json!(text),
        Field::Bool(flag) => json!(flag),
        _ => Value::Null,
    };
    let rows = file.get_row_iter(None).unwrap().map(Result::unwrap);
    rows.map(|row| {
        Value::from_iter(row.get_column_iter().map(|(name, of)| (name.clone(), value(of))))
    })
    .collect()
}

/// The fields of a protobuf message: each one's number, and its value or its bytes.
struct Message<'a>(Vec<(u32, u64, &'a [u8])>);

impl<'a> Message<'a> {
    fn parse(mut rest: &'a [u8]) -> Self {
        let mut fields = Vec::new();
        while !rest.is_empty() {
            let (number, kind) = decode_key(&mut rest).unwrap();
            let value =
                if kind == WireType::SixtyFourBit { 8 } else { decode_varint(&mut rest).unwrap() };
            let length = if kind == WireType::Varint { 0 } else { value as usize };
            fields.push((number, value, rest.split_off(..length).unwrap()));
        }
        Self(fields)
    }

    fn all(&self, number: u32) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().filter(move |field| field.0 == number).map(|field| field.2)
    }

    fn number(&self, number: u32) -> u64 {
        self.0.iter().find(|field| field.0 == number).map_or(0, |field| field.1)
    }

    fn text(&self, number: u32) -> String {
        String::from_utf8(self.all(number).next().unwrap_or_default().to_vec()).unwrap()
    }

    fn message(&self, number: u32) -> Option<Self> {
        self.all(number).next().map(Self::parse)
    }
}

/// Each sample's labels, with its `count` and `time_ns`.
pub fn read_pprof(gzipped: &[u8]) -> Value {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(gzipped).read_to_end(&mut bytes).unwrap();
    let profile = Message::parse(&bytes);
    let strings = Vec::from_iter(profile.all(6).map(String::from_utf8_lossy));
    let sample = |sample: Message| {
        let mut values = sample.all(2).next().unwrap();
        let mut row = json!({ "count": decode_varint(&mut values).unwrap(), "time_ns": decode_varint(&mut values).unwrap() });
        for label in sample.all(3).map(Message::parse) {
            row[&*strings[label.number(1) as usize]] = json!(strings[label.number(2) as usize]);
        }
        row
    };
    profile.all(2).map(Message::parse).map(sample).collect()
}

/// Each slice, with its `track`'s name, its own `name`, its `time_ns` and its notes.
pub fn read_perfetto(bytes: &[u8]) -> Value {
    let (mut tracks, mut open, mut slices) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    for packet in Message::parse(bytes).all(1).map(Message::parse) {
        if let Some(track) = packet.message(60) {
            // A later owner of a tid has a plain track, named after the thread and the tid.
            let plain = || track.text(2).split(' ').next().unwrap().to_owned();
            tracks.insert(
                track.number(1),
                track.message(4).map_or_else(plain, |thread| thread.text(5)),
            );
        }
        let Some(event) = packet.message(11) else { continue };
        let (track, time) = (event.number(11), packet.number(8));
        if event.number(9) == 1 {
            let mut slice = json!({ "track": tracks[&track], "name": event.text(23) });
            event
                .all(4)
                .map(Message::parse)
                .for_each(|note| slice[note.text(10)] = json!(note.text(6)));
            assert!(open.insert(track, (time, slice)).is_none(), "slices overlap");
        } else if event.number(9) == 2 {
            let (start, mut slice) = open.remove(&track).unwrap();
            slice["time_ns"] = json!(time - start);
            slices.push(slice);
        }
    }
    slices.into()
}

/// For each CPU: the time of each switch, and the tid and the name of the task that got the CPU.
pub fn read_perfetto_cpus(bytes: &[u8]) -> BTreeMap<u64, Vec<(u64, u64, String)>> {
    let mut switches = BTreeMap::<u64, Vec<_>>::new();
    for bundle in Message::parse(bytes).all(1).filter_map(|it| Message::parse(it).message(1)) {
        let event = bundle.message(2).unwrap();
        let switch = event.message(4).map(|switch| (event.number(1), switch));
        switches.entry(bundle.number(1)).or_default().extend(switch);
    }
    let turns = |(cpu, mut switches): (u64, Vec<(u64, Message)>)| {
        switches.sort_by_key(|&(time, _)| time);
        let mut pairs = switches.windows(2);
        assert!(pairs.all(|it| it[0].1.number(6) == it[1].1.number(2)), "a switch is missing");
        (cpu, Vec::from_iter(switches.iter().map(|(time, it)| (*time, it.number(6), it.text(5)))))
    };
    switches.into_iter().map(turns).collect()
}

/// Follows the ids as PerfView's `XmlStackSource` does, and returns each stack's milliseconds.
pub fn read_perfview(xml: &str) -> BTreeMap<Vec<String>, f64> {
    let document = roxmltree::Document::parse(xml).unwrap();
    let source = document.root_element().first_element_child().unwrap();
    assert_eq!(
        (document.root_element().tag_name().name(), source.tag_name().name()),
        ("StackWindow", "StackSource")
    );
    let [frames, stacks, samples] = ["Frames", "Stacks", "Samples"].map(|name| {
        let list = source.children().find(|node| node.has_tag_name(name)).unwrap();
        let items: Vec<_> = list.children().filter(|node| node.is_element()).collect();
        assert_eq!(list.attribute("Count"), Some(&*items.len().to_string()));
        assert!(
            items
                .iter()
                .enumerate()
                .all(|(id, item)| item.attribute("ID") == Some(&*id.to_string()))
        );
        items
    });
    let id = |node: roxmltree::Node, name| {
        usize::try_from(node.attribute(name).unwrap().parse::<i32>().unwrap()).ok()
    };
    let mut times = BTreeMap::new();
    for sample in samples {
        let chain =
            std::iter::successors(id(sample, "StackID"), |&stack| id(stacks[stack], "CallerID"));
        let names = chain
            .map(|stack| frames[id(stacks[stack], "FrameID").unwrap()].text().unwrap().to_owned());
        *times.entry(names.collect()).or_default() +=
            sample.attribute("Metric").unwrap().parse::<f64>().unwrap();
    }
    times
}
