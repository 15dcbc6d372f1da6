//! Applications and drivers, and what their users do with them.

use super::Spark;

/// What an application asks for.
#[derive(Clone, Debug)]
pub struct App {
    pub name: String,
    pub user: String,
    /// `spark.cores.max`.
    pub max_cores: Option<u32>,
    /// The target of dynamic allocation.
    pub executor_limit: Option<u32>,
    /// Without it, an executor takes all the free cores of its worker.
    pub executor_cores: Option<u32>,
    pub executor_memory_mb: u32,
    /// The tasks that its driver reports as unfinished; `None` if the driver has no UI.
    pub tasks: Option<u32>,
    /// Whether its executors leave shuffle files behind.
    pub shuffles: bool,
    /// No worker has one, and the master's pages do not say that this is why it waits.
    pub needs_gpu: bool,
}

impl App {
    /// Takes every worker that appears.
    pub fn uncapped(executor_cores: u32) -> Self {
        Self {
            name: "job".into(),
            user: "spark".into(),
            max_cores: None,
            executor_limit: None,
            executor_cores: Some(executor_cores),
            executor_memory_mb: 512,
            tasks: Some(0),
            shuffles: true,
            needs_gpu: false,
        }
    }

    pub fn capped(executors: u32, executor_cores: u32) -> Self {
        let cores = executors * executor_cores;
        Self { max_cores: Some(cores), tasks: Some(cores), ..Self::uncapped(executor_cores) }
    }

    pub fn dynamic(executors: u32, executor_cores: u32) -> Self {
        let tasks = Some(executors * executor_cores);
        Self { executor_limit: Some(executors), tasks, ..Self::uncapped(executor_cores) }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    pub fn memory_mb(self, executor_memory_mb: u32) -> Self {
        Self { executor_memory_mb, ..self }
    }
}

#[derive(Clone, Debug)]
pub struct Executor {
    pub worker: String,
    pub cores: u32,
    pub memory_mb: u32,
    pub placed: u64,
    pub runs: bool,
    /// Whether the master counts it for its application. A fence ends that, while the process runs on.
    pub granted: bool,
}

#[derive(Clone, Debug)]
pub struct Application {
    pub id: String,
    pub asks: App,
    /// Indexed by executor id; ended ones stay.
    pub executors: Vec<Executor>,
    pub started: u64,
    pub finished: Option<u64>,
    /// When an executor of it last ended.
    pub last_release: u64,
    /// False once a master has restarted without its state.
    pub known: bool,
}

impl Application {
    pub fn is_live(&self) -> bool {
        self.known && self.finished.is_none()
    }

    pub fn granted(&self) -> impl Iterator<Item = &Executor> {
        self.executors.iter().filter(|executor| executor.granted)
    }

    pub fn granted_cores(&self) -> u32 {
        self.granted().map(|executor| executor.cores).sum()
    }

    pub(super) fn end_executors(&mut self, now: u64, mut which: impl FnMut(&Executor) -> bool) {
        for executor in self.executors.iter_mut().rev().filter(|executor| executor.runs && which(executor)) {
            (executor.runs, executor.granted) = (false, false);
            self.last_release = now;
        }
    }
}

/// A driver in cluster mode.
#[derive(Clone, Debug)]
pub struct Driver {
    pub id: String,
    pub cores: u32,
    pub memory_mb: u32,
    pub started: u64,
    pub worker: Option<String>,
    /// False once a master has restarted without its state.
    pub known: bool,
}

impl Spark {
    pub fn submit(&mut self, app: App) -> String {
        let id = self.enrol(app);
        self.schedule();
        id
    }

    pub(super) fn enrol(&mut self, asks: App) -> String {
        let id = format!("app-{}-{:04}", self.stamp(), self.applications.len());
        self.applications.push(Application {
            id: id.clone(),
            asks,
            executors: Vec::new(),
            started: self.now,
            finished: None,
            last_release: self.now,
            known: true,
        });
        id
    }

    pub fn finish(&mut self, id: &str) {
        let now = self.now;
        let app = self.application_mut(id);
        app.end_executors(now, |_| true);
        app.finished.get_or_insert(now);
        self.schedule();
    }

    /// Ends every application and driver.
    pub fn finish_all(&mut self) {
        self.drivers.clear();
        for app in &mut self.applications {
            app.end_executors(self.now, |_| true);
            app.finished.get_or_insert(self.now);
        }
    }

    /// Moves the target of dynamic allocation. The newest executors above it go, and leave shuffle files.
    pub fn set_executor_limit(&mut self, id: &str, limit: u32) {
        let now = self.now;
        let app = self.application_mut(id);
        app.asks.executor_limit = Some(limit);
        let mut surplus = app.granted().count().saturating_sub(limit as usize);
        app.end_executors(now, |executor| {
            let goes = executor.granted && surplus > 0;
            surplus -= usize::from(goes);
            goes
        });
        self.schedule();
    }

    /// The executors on a fenced worker have moved their blocks, and exit. The master does not notice.
    pub fn migrate(&mut self, worker: &str) {
        for app in &mut self.applications {
            app.end_executors(self.now, |executor| executor.worker == worker && !executor.granted);
        }
    }

    pub fn submit_driver(&mut self, cores: u32, memory_mb: u32) -> String {
        let id = format!("driver-{}-0000", self.stamp());
        let started = self.now;
        self.drivers.push(Driver { id: id.clone(), cores, memory_mb, started, worker: None, known: true });
        self.schedule();
        id
    }

    pub fn finish_driver(&mut self, id: &str) {
        self.drivers.retain(|driver| driver.id != id);
        self.schedule();
    }

    pub fn application(&self, id: &str) -> &Application {
        self.applications.iter().find(|app| app.id == id).expect("an id that `submit` returned")
    }

    pub fn application_mut(&mut self, id: &str) -> &mut Application {
        self.applications.iter_mut().find(|app| app.id == id).expect("an id that `submit` returned")
    }
}
