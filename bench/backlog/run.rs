//! What it took one contender to move one backlog.

#[derive(Clone, Copy, Default)]
pub struct Run {
    pub rows: f64,
    /// User and system time of all its processes.
    pub cpu_seconds: f64,
    pub seconds: f64,
    pub peak_mib: f64,
    /// Of committed Parquet files.
    pub bytes: f64,
    /// From the start of its first process.
    pub first_commit_seconds: f64,
}

impl Run {
    /// Of each figure by itself.
    pub fn median(runs: &[Run]) -> Run {
        let of = |figure: fn(&Run) -> f64| median(runs.iter().map(figure));
        Run {
            rows: of(|run| run.rows),
            cpu_seconds: of(|run| run.cpu_seconds),
            seconds: of(|run| run.seconds),
            peak_mib: of(|run| run.peak_mib),
            bytes: of(|run| run.bytes),
            first_commit_seconds: of(|run| run.first_commit_seconds),
        }
    }

    /// Without the rows and times of a run that was all start-up. A time that is lost in their noise becomes NaN.
    pub fn without(self, start_up: Run) -> Run {
        let beyond = |whole: f64, part: f64| if whole > part { whole - part } else { f64::NAN };
        Run {
            rows: self.rows - start_up.rows,
            cpu_seconds: beyond(self.cpu_seconds, start_up.cpu_seconds),
            seconds: beyond(self.seconds, start_up.seconds),
            ..self
        }
    }

    pub fn rows_per_cpu_second(&self) -> f64 {
        self.rows / self.cpu_seconds
    }

    pub fn rows_per_second(&self) -> f64 {
        self.rows / self.seconds
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2]
}
