//! Shows on stderr how the pull or build of a sandbox's image is going.

use base::terminal;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sandbox::ImageEvent;

pub struct ImageProgress {
    name: String,
    /// Made when a pull starts. It draws only on a terminal, and clears itself when dropped.
    bar: Option<ProgressBar>,
}

impl ImageProgress {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            bar: None,
        }
    }

    pub fn show(&mut self, progress: ImageEvent<'_>) {
        match progress {
            ImageEvent::Building(line) => terminal::err(&format!("image: {line}")),
            ImageEvent::Pulling { done, total } => {
                let bar = self.bar.get_or_insert_with(|| {
                    terminal::err(&format!("pulling the image {}", self.name));
                    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}");
                    ProgressBar::new(total)
                        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
                        .with_finish(ProgressFinish::AndClear)
                });
                bar.set_length(total);
                bar.set_position(done);
            }
        }
    }
}
