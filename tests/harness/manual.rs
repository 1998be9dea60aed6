//! The manual's examples, so that tests run what readers copy.

use crate::repository;

/// The fenced blocks of one language in the section under a heading, or without one in the page.
pub fn blocks(page: &str, heading: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(repository().join(page)).unwrap();
    let section = match heading {
        "" => &text,
        _ => text
            .split_once(&format!("# {heading}\n"))
            .expect(heading)
            .1
            .split("\n## ")
            .next()
            .unwrap(),
    };
    let blocks = Vec::from_iter(fenced(section, language).map(str::to_owned));
    assert!(!blocks.is_empty(), "{page} has no {language} under {heading}");
    blocks
}

/// Each line of a page's shell blocks, and what is typed in its consoles.
pub fn commands(page: &str) -> Vec<String> {
    let text = std::fs::read_to_string(repository().join(page)).unwrap().replace("\\\n", " ");
    let typed =
        fenced(&text, "console").flat_map(str::lines).filter_map(|it| it.strip_prefix("$ "));
    let lines = fenced(&text, "sh").flat_map(str::lines).chain(typed);
    lines.map(|line| line.split("  #").next().unwrap().trim().to_owned()).collect()
}

fn fenced<'a>(text: &'a str, language: &str) -> impl Iterator<Item = &'a str> {
    let blocks = text.split("```").skip(1).step_by(2);
    blocks.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}
