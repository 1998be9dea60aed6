//! Names one location: from the trace's own symbol always, and from a debug file where there is one.

use std::rc::Rc;

use offtrace_format::{Module, ModuleKind, Text};

use super::debug_file::{DebugFile, SourceFrame};
use super::demangle::{demangle, without_clone_suffix};
use super::{trim, twins};
use crate::model::dictionary::Location;
use crate::query::options::StackOptions;
use crate::query::pattern::Matcher;

#[derive(Clone, Debug)]
pub struct Function {
    /// What filters match. Without a symbol it is `module+0xOFFSET`.
    pub name: Rc<str>,
    /// What is shown: the name, with the offset or line if they were asked for.
    pub label: Rc<str>,
    pub is_named: bool,
    /// The source file and line.
    pub source: Option<(Rc<str>, u32)>,
    /// What `--offsets` adds to the name.
    offset: Box<str>,
}

impl Function {
    /// The name, as any output can show it.
    pub fn spellings(&self) -> impl Iterator<Item = String> {
        let (name, offset) = (&self.name, &self.offset);
        let line = self.source.as_ref().map(line_text).unwrap_or_default();
        let module =
            (!self.is_named).then(|| module_label(name.split("+0x").next().unwrap_or(name)));
        let forms = [("", ""), (&**offset, ""), ("", &*line), (&**offset, &*line)];
        forms.map(|(offset, line)| format!("{name}{offset}{line}")).into_iter().chain(module)
    }

    pub fn with_line(&self) -> String {
        format!("{}{}", self.name, self.source.as_ref().map(line_text).unwrap_or_default())
    }

    /// What the built-in rules match. Functions that share their code wait in the same way.
    pub fn first_name(&self) -> &str {
        twins::first(&self.name)
    }

    pub fn matches(&self, matcher: &Matcher) -> bool {
        let is_whole = matches!(matcher, Matcher::Name(_));
        matcher.is_match(&self.name)
            || self.name.contains(twins::SEPARATOR)
                && self.name.split(twins::SEPARATOR).any(|twin| matcher.is_match(twin))
            || is_whole && self.spellings().any(|name| matcher.is_match(&name))
    }
}

pub fn resolve(
    location: &Location,
    stored: Option<(u64, &Text)>,
    module: Option<(&Module, Option<&DebugFile>)>,
    options: &StackOptions,
) -> Box<[Function]> {
    if let Some(((module, _), (_, name))) = module.zip(stored)
        && module.kind == ModuleKind::Source
    {
        return [interpreted(name, module, location.offset, options)].into();
    }
    // A return address can lie just past its function, so the call before it is looked up.
    let lookup = location.offset.saturating_sub(location.is_return.into());
    let debug = module.and_then(|(module, file)| Some((file?, file?.address_of(module, lookup)?)));
    // What the C library inlines into itself tells nothing, and its DWARF is slow to unpack.
    let is_c_library =
        module.is_some_and(|(of, _)| trim::is_c_library(file_name(&of.path.to_utf8())));
    let source = debug.filter(|_| options.lines || !is_c_library);
    let mut frames =
        source.map(|(file, address)| file.frames(address)).unwrap_or_default().into_iter();
    let outer = frames.next().unwrap_or_default();

    let stored = stored.filter(|(_, name)| !name.as_bytes().is_empty());
    let symbol = stored.map(|(start, name)| (start, name.to_utf8())).or_else(|| {
        let (file, address) = debug?;
        let (start, name) = file.symbol(address)?;
        Some((lookup.checked_sub(address - start)?, name))
    });
    let distance = symbol.as_ref().filter(|_| module.is_some());
    let distance = distance.and_then(|(start, _)| location.offset.checked_sub(*start));
    let mut symbol = symbol.map(|(_, name)| name);
    let is_of_file = module.is_some_and(|(of, _)| of.kind == ModuleKind::File);
    if let Some(all) = symbol.as_mut().filter(|all| is_of_file && all.contains(twins::SEPARATOR)) {
        // The C library folds nothing, and has aliases such as `raise` and `gsignal`.
        match twins::demangle_all(all).filter(|_| !is_c_library) {
            // Lines and inlined functions would be those of just one of them.
            Some(names) => return [named(&names, distance, None, options)].into(),
            None => all.truncate(twins::first(all).len()),
        }
    }
    let outer = match symbol.or(outer.name) {
        Some(name) => named(&name, distance, outer.source, options),
        None => unnamed(module.map(|(module, _)| module), location.offset, options),
    };
    let inlined = frames
        .filter(|_| !options.hides_inlined)
        .filter_map(|SourceFrame { name, source }| Some(named(&name?, None, source, options)));
    [outer].into_iter().chain(inlined).collect()
}

fn named(
    symbol: &str,
    distance: Option<u64>,
    source: Option<(Rc<str>, u32)>,
    options: &StackOptions,
) -> Function {
    let plain = without_clone_suffix(symbol);
    let name: Rc<str> = demangle(plain).into();
    // The offset counts from the clone's start, so the clone is named in full.
    let offset = distance.map(|distance| format!("{}+{distance:#x}", &symbol[plain.len()..]));
    let mut addition = offset.clone().filter(|_| options.offsets).unwrap_or_default();
    addition.extend(source.as_ref().filter(|_| options.lines).map(line_text));
    let label = if addition.is_empty() { name.clone() } else { format!("{name}{addition}").into() };
    Function { name, label, is_named: true, source, offset: offset.unwrap_or_default().into() }
}

fn interpreted(name: &Text, file: &Module, line: u64, options: &StackOptions) -> Function {
    let name: Rc<str> = name.to_utf8().into();
    let line = u32::try_from(line).ok().filter(|&line| line > 0);
    let source = line.map(|line| (file.path.to_utf8().into(), line));
    let shown = source.as_ref().filter(|_| options.lines);
    let label = shown.map_or(name.clone(), |source| format!("{name}{}", line_text(source)).into());
    Function { name, label, is_named: true, source, offset: "".into() }
}

fn unnamed(module: Option<&Module>, offset: u64, options: &StackOptions) -> Function {
    let path = module.map_or("[unknown]".to_owned(), |module| module.path.to_utf8());
    let file = file_name(&path);
    let name: Rc<str> =
        if module.is_some() { format!("{file}+{offset:#x}").into() } else { file.into() };
    let label = if options.hides_addresses { module_label(file).into() } else { name.clone() };
    Function { name, label, is_named: false, source: None, offset: "".into() }
}

fn module_label(file: &str) -> String {
    format!("[{}]", file.trim_matches(['[', ']']))
}

fn line_text((file, line): &(Rc<str>, u32)) -> String {
    format!(" ({}:{line})", file_name(file))
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
