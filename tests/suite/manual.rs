use std::{fs, path::Path};

fn sources_under(folder: &Path) -> String {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: std::path::PathBuf| match path.extension() {
        None if path.is_dir() && !path.ends_with("node_modules") => sources_under(&path),
        Some(extension) if extension == "rs" => fs::read_to_string(path).unwrap(),
        _ => String::new(),
    };
    paths.map(read).collect()
}

#[test]
fn every_test_that_the_guarantees_name_exists() {
    let sources = sources_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests"));
    let promises = include_str!("../../docs/guarantees.md").split("\n## ").nth(1).unwrap();
    let names =
        Vec::from_iter(promises.split('`').skip(1).step_by(2).filter(|code| code.contains('_')));
    assert!(names.len() >= 20);
    for name in names {
        assert!(
            ["(", "<"].iter().any(|next| sources.contains(&format!("fn {name}{next}"))),
            "{name}"
        );
    }
}
