//! What a long subcommand runs under: a thread pool, a progress bar and a clean stop on Ctrl-C.

use std::io::{self, Write};
use std::num::NonZeroU16;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use tensorbits::checkpoint::{Error, Monitor};

#[derive(Debug, clap::Args)]
pub(crate) struct Work {
    /// How many threads to use; the output does not depend on it [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroU16>,
    #[arg(skip)]
    is_lengthy: bool,
}

impl Work {
    /// For work that takes minutes or hours, and that is not measured in bytes a second.
    pub(crate) fn lengthy(self) -> Self {
        Self { is_lengthy: true, ..self }
    }

    pub(crate) fn run<T: Send>(
        &self,
        job: impl FnOnce(Monitor) -> Result<T, Error> + Send,
    ) -> anyhow::Result<T> {
        let stop = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            // A second signal ends the process at once.
            flag::register_conditional_default(signal, stop.clone())?;
            flag::register(signal, stop.clone())?;
        }
        // With this signal caught, a limit on file size fails the write as a full disk does.
        #[cfg(unix)]
        flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;

        // The bar draws nothing unless standard error is a terminal. Lengthy work then gets a line
        // each minute.
        let style = ProgressStyle::with_template(match self.is_lengthy {
            true => "{wide_bar} {percent:>3}%  {elapsed} gone, {eta} left",
            false => "{wide_bar} {percent:>3}%  {bytes_per_sec}  {eta}",
        })?;
        let bar = ProgressBar::no_length().with_style(style);
        let is_logged = self.is_lengthy && bar.is_hidden();
        let monitor = Monitor::new({
            let bar = bar.clone();
            let minutes = AtomicU64::new(0);
            move |progress| {
                bar.update(|state| {
                    state.set_len(progress.total);
                    state.set_pos(progress.done.max(state.pos()));
                });
                let now = if is_logged { bar.elapsed().as_secs() / 60 } else { 0 };
                if minutes.fetch_max(now, Ordering::Relaxed) < now {
                    let percent = 100.0 * progress.done as f64 / progress.total as f64;
                    let left = HumanDuration(bar.eta());
                    // A log that cannot be written is no reason to stop.
                    let _ = writeln!(io::stderr(), "{percent:.0}% done, about {left} left");
                }
                match stop.load(Ordering::Relaxed) {
                    true => ControlFlow::Break(()),
                    false => ControlFlow::Continue(()),
                }
            }
        });
        // Threads far beyond the cores would only take memory.
        let most = thread::available_parallelism().map_or(1, usize::from) * 4;
        let threads = self.threads.map_or(0, |threads| most.min(threads.get().into()));
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build()?;
        let result = pool.install(|| job(monitor));
        bar.finish_and_clear();
        Ok(result?)
    }
}
