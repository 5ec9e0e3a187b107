//! The manual's examples work, and its links lead somewhere.
//!
//! | Block | Must |
//! |---|---|
//! | `yaml` | pass `check --strict`, or `test`. A first line such as `# home.yaml` names its file |
//! | `yaml` that begins `# examples/NAME` | be a passage of that example |
//! | `console` | print what it shows, beside its page's files, `examples/` and the demo shop. `…` stands for any text |
//! | `rust` | be a doctest of some crate |
//! | `rust,ignore` | be lines of a source file that its page links to |

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;

struct Page {
    /// From the root of the repository.
    name: String,
    prose: String,
    blocks: Vec<Block>,
}

struct Block {
    language: String,
    text: String,
}

fn entries(folder: &str) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(in_repository(folder)).unwrap().map(|entry| entry.unwrap().path())
}

/// The files at any depth in a folder, named from the root of the repository.
fn files_in(folder: &str) -> Vec<String> {
    let below = |path: PathBuf| {
        let name = format!("{folder}/{}", path.file_name().unwrap().display());
        if path.is_dir() { files_in(&name) } else { vec![name] }
    };
    entries(folder).flat_map(below).collect()
}

fn read(name: &str) -> String {
    fs::read_to_string(in_repository(name)).unwrap().replace('\r', "")
}

fn pages() -> Vec<Page> {
    let docs = files_in("docs").into_iter().filter(|name| name.ends_with(".md"));
    let names = docs.chain(["README.md", "ARCHITECTURE.md"].map(String::from));
    names.map(|name| Page::parse(&name, &read(&name))).collect()
}

/// The example that a YAML block quotes, and the passage.
fn quotation(block: &str) -> Option<(&str, &str)> {
    block.strip_prefix("# ").filter(|rest| rest.starts_with("examples/"))?.split_once('\n')
}

impl Page {
    fn parse(name: &str, text: &str) -> Self {
        let mut page = Self { name: name.into(), prose: String::new(), blocks: Vec::new() };
        let mut open = None::<Block>;
        for line in text.lines() {
            match (line.trim_start().strip_prefix("```"), &mut open) {
                (Some(language), None) => {
                    open = Some(Block { language: language.into(), text: String::new() })
                }
                (Some(_), Some(_)) => page.blocks.extend(open.take()),
                (None, Some(block)) => block.text.extend([line, "\n"]),
                (None, None) => page.prose.extend([line, "\n"]),
            }
        }
        assert!(open.is_none(), "{name}: a block is never closed");
        page
    }

    fn blocks(&self, language: &str) -> impl Iterator<Item = &str> {
        self.blocks.iter().filter(move |block| block.language == language).map(|block| &*block.text)
    }

    /// The YAML blocks that are whole files of the page's own.
    fn yaml_files(&self) -> impl Iterator<Item = &str> {
        self.blocks("yaml").filter(|block| quotation(block).is_none())
    }

    /// The file and the anchor, perhaps empty, of each link within the repository.
    fn links(&self) -> impl Iterator<Item = (PathBuf, &str)> {
        let targets = self.prose.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        targets.filter(|target| !target.contains("://")).map(|target| {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let own = in_repository(&self.name);
            (if file.is_empty() { own } else { own.with_file_name(file) }, anchor)
        })
    }

    /// As GitHub makes them.
    fn anchors(&self) -> impl Iterator<Item = String> {
        self.prose.lines().filter(|line| line.starts_with('#')).map(|heading| {
            let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            words.chars().filter(|&letter| letter.is_alphanumeric() || "-_".contains(letter)).collect()
        })
    }

    /// Holds the page's YAML and proto blocks, and the YAML files in `examples/` that it links to.
    fn workdir(&self) -> Workdir {
        let workdir = Workdir::with(&[]);
        for (file, _) in self.links().filter(|(file, _)| is_yaml(file)) {
            if file.parent().is_some_and(|folder| folder.ends_with("examples")) {
                fs::copy(&file, workdir.path(file.file_name().unwrap().to_str().unwrap())).unwrap();
            }
        }
        for (number, text) in self.yaml_files().enumerate() {
            let name = text.lines().next().and_then(|line| line.strip_prefix("# "));
            let name = name.filter(|name| is_yaml(Path::new(name)));
            fs::write(workdir.path(name.unwrap_or(&format!("block-{number}.yaml"))), text).unwrap();
        }
        for text in self.blocks("proto") {
            let name = text.lines().next().and_then(|line| line.strip_prefix("// ")).unwrap();
            fs::write(workdir.path(name), text).unwrap();
        }
        workdir
    }
}

fn is_yaml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "yaml")
}

#[tokio::test]
async fn every_flow_checks_clean_and_passes_its_tests() {
    let (mut checked, mut tested) = (0, 0);
    for page in pages().iter().filter(|page| page.yaml_files().next().is_some()) {
        let workdir = page.workdir();
        let ended = workdir.run(&["check", "--strict", "."]).await;
        assert!(ended.code == 0, "{}:\n{}", page.name, ended.err);
        checked += 1;
        if page.yaml_files().any(|text| text.lines().any(|line| line == "tests:")) {
            let ended = workdir.run(&["test", "."]).await;
            assert!(ended.code == 0, "{}:\n{}{}", page.name, ended.out, ended.err);
            tested += 1;
        }
    }
    assert!(checked >= 8 && tested >= 3, "only {checked} pages were checked, and {tested} tested");
}

#[test]
fn every_quotation_is_in_its_example() {
    let mut quoted = 0;
    for page in pages() {
        for (example, passage) in page.blocks("yaml").filter_map(quotation) {
            assert!(read(example).contains(passage), "{}: {example} lacks\n{passage}", page.name);
            quoted += 1;
        }
    }
    assert!(quoted >= 5, "only {quoted} quotations were found");
}

#[test]
fn every_link_and_anchor_resolves() {
    let mut broken = Vec::new();
    for page in pages().into_iter().chain([Page::parse("CHANGELOG.md", &read("CHANGELOG.md"))]) {
        for (file, anchor) in page.links() {
            let has_anchor = |text: String| Page::parse("", &text).anchors().any(|found| found == anchor);
            if !file.exists() || !(anchor.is_empty() || fs::read_to_string(&file).is_ok_and(has_anchor)) {
                broken.push(format!("{}: {}#{anchor}", page.name, file.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_index_links_to_every_page() {
    let (index, others): (Vec<_>, Vec<_>) =
        pages().into_iter().partition(|page| page.name == "docs/README.md");
    let linked = Vec::from_iter(index[0].links().flat_map(|(file, _)| file.canonicalize()));
    for page in others {
        assert!(linked.contains(&in_repository(&page.name).canonicalize().unwrap()), "{}", page.name);
    }
}

#[test]
fn every_rust_block_is_a_doctest_or_an_excerpt() {
    let roots =
        String::from_iter(entries("crates").flat_map(|path| fs::read_to_string(path.join("src/lib.rs"))));
    for page in pages() {
        let is_compiled =
            |block: &Block| block.language.starts_with("rust") && block.language != "rust,ignore";
        let is_included = roots.contains(&format!("/{}\")", page.name));
        assert!(is_included || !page.blocks.iter().any(is_compiled), "no crate includes {}", page.name);

        let sources =
            page.links().filter(|(file, _)| file.extension().is_some_and(|extension| extension == "rs"));
        let sources = String::from_iter(sources.flat_map(|(file, _)| fs::read_to_string(file)));
        for line in page.blocks("rust,ignore").flat_map(str::lines) {
            assert!(sources.contains(line.trim()), "{}: no file that it links to has `{line}`", page.name);
        }
    }
}

#[cfg(unix)]
mod sessions {
    use tokio::process::Command;

    use super::*;
    use crate::daemon::Daemon;

    /// Whether `printed` is `shown`, in which `…` stands for any text.
    fn fits(printed: &str, shown: &str) -> bool {
        let Some((head, tail)) = shown.split_once('…') else { return printed == shown };
        let Some(rest) = printed.strip_prefix(head) else { return false };
        (0..=rest.len()).filter_map(|skipped| rest.get(skipped..)).any(|rest| fits(rest, tail))
    }

    fn copy_examples(workdir: &Workdir) {
        for name in files_in("examples") {
            fs::create_dir_all(workdir.path(&name).parent().unwrap()).unwrap();
            fs::copy(in_repository(&name), workdir.path(&name)).unwrap();
        }
    }

    #[test]
    fn only_an_ellipsis_is_lenient() {
        assert!(fits("a b\nc", "a…c") && fits("ac", "a…c…"));
        assert!(!fits("a b", "a") && !fits("a b c", "a…b") && !fits("b a", "…a…b…"));
    }

    #[tokio::test]
    async fn every_command_prints_what_is_shown_against_the_demo_shop() {
        let shop_workdir = Workdir::with(&[]);
        let shop = Daemon::start(shop_workdir.command(&["demo", "--shop"]));
        let url = format!("http://{}", shop.says("http://").await);
        let programs = Path::new(env!("CARGO_BIN_EXE_stepweave")).parent().unwrap();
        let mut commands = 0;
        for page in pages() {
            let workdir = page.workdir();
            let session = format!("\n{}", String::from_iter(page.blocks("console")));
            if session.contains(" examples") {
                copy_examples(&workdir);
            }
            for exchange in session.split("\n$ ").skip(1) {
                let (command, shown) = exchange.split_once('\n').unwrap_or((exchange, ""));
                let mut shell = Command::new("/bin/sh");
                shell.args(["-c", &format!("{command} 2>&1")]).current_dir(workdir.path("."));
                shell.env_clear().env("PATH", programs).env("SHOP_URL", &url);
                let printed = Ended::from(shell.output().await.unwrap()).out;
                assert!(fits(printed.trim(), shown.trim()), "{}: `{command}` printed\n{printed}", page.name);
                commands += 1;
            }
        }
        assert!(commands >= 6, "only {commands} commands were found");
    }
}
