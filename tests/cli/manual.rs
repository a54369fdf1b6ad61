//! The manual's commands run, its links lead somewhere, and the flags that it names exist.
//!
//! Each `servesim` line in a page's `sh` blocks is run, in order, in a folder for that page. A page
//! says more in these ways:
//!
//! - `# exits with 1` after a command that is meant to fail;
//! - an `output` block, whose lines the command before it must print (`...` skips some);
//! - `<!-- parse only: REASON -->` before a block whose commands need the reader's own files;
//! - `<!-- check: COMMAND -->` before any other block, which is saved as the command's `FILE`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::support::Sandbox;

/// What is added to a command, so that a debug build is quick and no other program is started.
const LIGHTER: [(&str, &str); 6] = [
    ("simulate", "--num-prompts 20"),
    ("sweep", "--num-prompts 20"),
    (
        "plan",
        "--input-len 16 --output-len 2 --tp 2 --pp 1 --max-gpus 2 --max-num-seqs 64 \
         --max-num-batched-tokens 8192 --disaggregation off --top 1",
    ),
    ("comm bench", "--dry-run"),
    // These are refused once their flags are parsed, so they neither listen nor connect.
    ("serve", "--max-connections 0"),
    ("probe", "--max-concurrency 0"),
];

/// Flags of other programs, besides the engines' flags that `--serve-args` reads.
const FOREIGN_FLAGS: &str = "--api-key --attention-backend --disable-custom-all-reduce \
    --profiler-config --rounds --ssl-keyfile --tensor-parallel --watermark";

#[derive(Default)]
struct Page {
    path: PathBuf,
    blocks: Vec<Block>,
    /// The code within sentences and tables.
    spans: Vec<String>,
    links: Vec<String>,
    anchors: Vec<String>,
}

#[derive(Default)]
struct Block {
    /// The comment before it, if any.
    remark: String,
    language: String,
    text: String,
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn pages() -> Vec<Page> {
    let folders = ["", "docs", "docs/jobs", "examples/data", "tests/recordings"];
    let entries = folders.into_iter().flat_map(|it| fs::read_dir(root().join(it)).unwrap());
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|it| it == "md")).map(Page::read).collect()
}

impl Page {
    fn read(path: PathBuf) -> Self {
        let source = fs::read_to_string(&path).unwrap();
        let mut page = Self { path, ..Self::default() };
        // `text` is all that was said since the last heading or block began.
        let (mut block, mut text) = (Block::default(), String::new());
        for event in Parser::new_ext(&source, Options::ENABLE_TABLES) {
            match event {
                Event::Text(more) => text += &more,
                Event::Code(span) => {
                    text += &span;
                    page.spans.push(span.into_string());
                }
                Event::Html(html) => match html.split_once("src=\"") {
                    Some((_, rest)) => page.links.extend(rest.split('"').next().map(String::from)),
                    None => block.remark = html.trim_matches(|c| "<!-> \n".contains(c)).to_owned(),
                },
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&text)),
                Event::Start(Tag::CodeBlock(kind)) => {
                    text.clear();
                    if let CodeBlockKind::Fenced(language) = kind {
                        block.language = language.into_string();
                    }
                }
                Event::End(TagEnd::CodeBlock) => {
                    block.text.clone_from(&text);
                    page.blocks.push(std::mem::take(&mut block));
                }
                _ => {}
            }
        }
        page
    }

    /// Runs its commands, and says how many there were.
    fn run(&self) -> usize {
        let sandbox = Sandbox::new().linking("examples", &root().join("examples"));
        let (mut count, mut printed) = (0, String::new());
        for Block { remark, language, text } in &self.blocks {
            let mut commands = String::new();
            if let Some(command) = remark.strip_prefix("check: ") {
                let file = format!("block.{language}");
                sandbox.write(&file, text);
                commands = command.replace("FILE", &file);
            } else if language == "sh" {
                commands = text.replace("\\\n", " ");
            } else if language == "output" {
                let mut rest = printed.lines().map(str::trim);
                for line in text.lines().map(str::trim).filter(|&line| line != "...") {
                    assert!(
                        rest.any(|it| it == line),
                        "{:?}: no {line:?} in\n{printed}",
                        self.path
                    );
                }
            }
            for line in commands.lines().filter_map(|line| line.strip_prefix("servesim ")) {
                let mut words = shlex::split(line).unwrap();
                let lighter = LIGHTER.iter().filter(|(command, _)| line.starts_with(command));
                words.extend(lighter.flat_map(|it| it.1.split_whitespace()).map(String::from));
                let output = sandbox.command().args(words).output().unwrap();
                let fails = line.ends_with("# exits with 1") || remark.starts_with("parse only");
                let said = String::from_utf8_lossy(&output.stderr);
                let status = output.status.code();
                assert_eq!(status, Some(fails.into()), "{:?}: {line}\n{said}", self.path);
                printed = String::from_utf8(output.stdout).unwrap();
                count += 1;
            }
        }
        count
    }
}

/// What GitHub makes of a heading.
fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|&c| c.is_alphanumeric() || " -_".contains(c));
    String::from_iter(kept).to_lowercase().replace(' ', "-")
}

/// The long flags in `text`, without their dashes in front and with `-` for `_`.
fn flags_in(text: &str) -> impl Iterator<Item = String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c));
    let names = words.filter_map(|word| word.strip_prefix("--"));
    // `--prefill-` stands for a family.
    names.filter(|it| !it.is_empty() && !it.ends_with('-')).map(|name| name.replace('_', "-"))
}

/// Adds the flags of a command and of those under it, hidden spellings included.
fn add_flags(path: &[String], flags: &mut BTreeSet<String>) {
    let help = Sandbox::new().text(&format!("{} --help", path.join(" ")));
    flags.extend(servesim::cli::flags(path).into_keys().map(|name| name.replace('_', "-")));
    let listed = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.strip_prefix("  ")?.split(' ').next());
    for name in names.filter(|name| !["", "help"].contains(name)) {
        add_flags(&[path, &[name.to_owned()]].concat(), flags);
    }
}

#[test]
fn the_commands_run_and_print_what_is_shown() {
    for page in pages() {
        let is_job = page.path.starts_with(root().join("docs/jobs"));
        assert!(page.run() > 0 || !is_job, "{:?} shows no command", page.path);
    }
}

#[test]
fn links_lead_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in pages() {
        for link in page.links.iter().filter(|link| !link.starts_with("https://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            let has_heading = |target| Page::read(target).anchors.iter().any(|it| it == heading);
            if !(target.exists() && (heading.is_empty() || has_heading(target))) {
                broken.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let readme = Page::read(root().join("README.md"));
    for page in pages().iter().filter(|page| page.path.starts_with(root().join("docs"))) {
        assert!(readme.links.iter().any(|it| root().join(it) == page.path), "{:?}", page.path);
    }
}

#[test]
fn the_flags_that_it_names_exist() {
    let engines = concat!(
        include_str!("../../crates/sim/src/serving_engine/sglang/flags.rs"),
        include_str!("../../crates/sim/src/serving_engine/trtllm/flags.rs"),
        include_str!("../../crates/sim/src/serving_engine/vllm/flags.rs"),
        include_str!("../../crates/sim/src/serving_engine/vllm/other_flags.rs"),
    );
    let mut known =
        BTreeSet::from_iter([engines, FOREIGN_FLAGS, "--help"].map(flags_in).into_iter().flatten());
    add_flags(&[], &mut known);
    // Each switch has a `--no-` form.
    known.extend(known.clone().iter().map(|flag| format!("no-{flag}")));
    let mut unknown = Vec::new();
    for page in pages() {
        // A span that starts with another word is another program's command.
        let ours = page
            .spans
            .iter()
            .filter(|span| ["--", "servesim "].iter().any(|start| span.starts_with(start)));
        let named = ours.flat_map(|span| flags_in(span)).filter(|flag| !known.contains(flag));
        unknown.extend(named.map(|flag| format!("{}: --{flag}", page.path.display())));
    }
    assert!(unknown.is_empty(), "{unknown:#?}");
}
