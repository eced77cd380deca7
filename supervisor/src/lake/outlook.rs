//! What the lake needs to know from the brain: a data source's settings, and its watermark.

use millrace_common::protocol::Refusal;
use millrace_common::spec::TableConfig;
use millrace_common::time::now;

use super::Result;
use crate::brain::{Brain, Pipeline, watermark};
use crate::driver::Active;
use crate::state::Mode;
use crate::store::DataSource;

/// What the pipelines of a data source ask of it.
pub struct Outlook {
    pub source: DataSource,
    pub config: TableConfig,
    pub most_rows: u64,
    /// A mirror has only rejects.
    pub has_rows: bool,
    pub pipelines: Vec<String>,
}

impl Active {
    pub async fn outlook(&self, data_source: &str) -> std::result::Result<Outlook, Refusal> {
        let source = self.store.data_source(data_source).await?;
        let source = source.ok_or_else(|| Refusal::NotFound("the SQL store has no such data source".into()))?;
        self.inspect(move |brain| Ok(Outlook::of(brain, source))).await
    }

    /// All that it vouches for is in SQL by now.
    pub(super) async fn watermark(&self, data_source: &str, config: &TableConfig) -> Result<Option<i64>> {
        let (name, patience) = (data_source.to_owned(), config.watermark_idle);
        let times = self.inspect(move |brain| {
            let writers = brain.writers_of(&name).filter(|one| is_at_work(one) && one.state().spec().mirror.is_none());
            Ok(watermark(&writers.flat_map(|pipeline| pipeline.event_times(patience, now())).collect::<Vec<_>>()))
        });
        let delay = config.watermark_delay.as_micros().try_into().unwrap_or(i64::MAX);
        let delayed = times.await?.map(|time| time.saturating_sub(delay));
        Ok(delayed.filter(|time| millrace_common::time::STORABLE.contains(time)))
    }
}

fn is_at_work(pipeline: &Pipeline) -> bool {
    pipeline.state().mode != Mode::Terminated
}

impl Outlook {
    fn of(brain: &Brain, source: DataSource) -> Outlook {
        let all: Vec<&Pipeline> = brain.writers_of(&source.name).collect();
        let last_word = all.iter().filter(|pipeline| source.settings_of.as_ref() == Some(&pipeline.state().id));
        let mut deciding = all.iter().filter(|pipeline| is_at_work(pipeline)).chain(last_word);
        let any_works = all.iter().any(|pipeline| is_at_work(pipeline));
        let specs = || all.iter().filter(|one| is_at_work(one) == any_works).map(|pipeline| pipeline.state().spec());
        Outlook {
            config: deciding.find_map(|pipeline| pipeline.state().spec().table.clone()).unwrap_or_default(),
            most_rows: specs().map(|spec| spec.tuning.max_rows_per_segment).min().unwrap_or(0),
            has_rows: all.is_empty() || all.iter().any(|pipeline| pipeline.state().spec().mirror.is_none()),
            pipelines: all.iter().map(|pipeline| pipeline.state().id.clone()).collect(),
            source,
        }
    }
}
