//! Waiting for every one of several tasks.

use std::future::poll_fn;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;

use self::sealed::{Group, Member};
use super::Task;
use super::scope::Scope;
use crate::error::TaskError;
use crate::flow::Data;
use crate::telemetry::logs;

mod sealed {
    use super::{BoxFuture, Scope, TaskError};

    /// A task without its value's type.
    pub struct Member {
        pub(super) scope: Scope,
        pub(super) ending: BoxFuture<'static, Result<(), TaskError>>,
    }

    pub trait Group<Values, Results> {
        fn members(&self) -> Vec<Member>;

        /// Only for when every task has ended.
        fn results(&self) -> Results;

        /// The leftmost error, if there is one.
        fn values(results: Results) -> Result<Values, TaskError>;
    }
}

/// Tasks that can be joined: a `Vec` or an array of them, or a tuple of two to twelve.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a tuple, an array or a `Vec` of tasks")]
pub trait Tasks: Group<Self::Values, Self::Results> + Send + 'static {
    /// Their values, in the same shape.
    type Values: Data;
    /// A `Result` for each, in the same shape.
    type Results: Data;
}

/// Joins. Each inherits from the first of its tasks.
impl<T: Data> Task<T> {
    /// Waits for every task, even after one has failed, and gives their values or the leftmost error. Other
    /// errors are logged.
    ///
    /// ```
    /// # use stepweave::Task;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), stepweave::TaskError> {
    /// let (name, age) = Task::all((Task::completed("Ada"), Task::spawn(async { Ok(36) }))).await?;
    /// let squares = Task::all((1..=3).map(|n| Task::completed(n * n)).collect::<Vec<_>>()).await?;
    /// assert_eq!((name, age, squares), ("Ada", 36, vec![1, 4, 9]));
    /// # Ok(())
    /// # }
    /// ```
    #[doc(alias = "allOf")]
    pub fn all<G: Tasks<Values = T>>(tasks: G) -> Self {
        let (scope, members) = gather(&tasks);
        Self::in_line(scope.clone(), async move {
            for error in errors_of(members).await.iter().skip(1) {
                logs::task_error_unread(scope.context(), error, "another task of a join failed too");
            }
            G::values(tasks.results())
        })
    }

    /// Like [`all`](Self::all), but fails as soon as one task does. The rest are then cancelled, unless they have
    /// other readers.
    #[doc(alias("allOf", "try_join"))]
    pub fn all_fail_fast<G: Tasks<Values = T>>(tasks: G) -> Self {
        let (scope, members) = gather(&tasks);
        Self::in_line(scope, async move {
            let mut endings: FuturesUnordered<_> = members.into_iter().map(|member| member.ending).collect();
            while endings.next().await.transpose()?.is_some() {}
            G::values(tasks.results())
        })
    }

    /// Waits for every task, and gives the result of each.
    #[doc(alias = "allSettled")]
    pub fn all_settled<G: Tasks<Results = T>>(tasks: G) -> Self {
        let (scope, members) = gather(&tasks);
        Self::in_line(scope, async move {
            errors_of(members).await;
            Ok(tasks.results())
        })
    }

    fn member(&self) -> Member {
        let mut reader = self.clone();
        let ending = poll_fn(move |cx| {
            let Self { cell, key } = &mut reader;
            cell.poll(key, cx.waker()).map(|result| result.as_ref().map(drop).map_err(Clone::clone))
        });
        Member { scope: self.cell.scope.clone(), ending: Box::pin(ending) }
    }

    fn settled(&self) -> Result<T, TaskError> {
        self.peek().expect("a join reads its tasks once all have ended")
    }
}

fn gather(tasks: &impl Tasks) -> (Scope, Vec<Member>) {
    let members = tasks.members();
    (members.first().map_or_else(Scope::new, |first| first.scope.stage()), members)
}

async fn errors_of(members: Vec<Member>) -> Vec<TaskError> {
    let mut errors = Vec::new();
    for member in members {
        errors.extend(member.ending.await.err());
    }
    errors
}

impl<T: Data> Tasks for Vec<Task<T>> {
    type Values = Vec<T>;
    type Results = Vec<Result<T, TaskError>>;
}

impl<T: Data> Group<Vec<T>, Vec<Result<T, TaskError>>> for Vec<Task<T>> {
    fn members(&self) -> Vec<Member> {
        self.iter().map(Task::member).collect()
    }

    fn results(&self) -> Vec<Result<T, TaskError>> {
        self.iter().map(Task::settled).collect()
    }

    fn values(results: Vec<Result<T, TaskError>>) -> Result<Vec<T>, TaskError> {
        results.into_iter().collect()
    }
}

impl<T: Data, const N: usize> Tasks for [Task<T>; N] {
    type Values = [T; N];
    type Results = [Result<T, TaskError>; N];
}

impl<T: Data, const N: usize> Group<[T; N], [Result<T, TaskError>; N]> for [Task<T>; N] {
    fn members(&self) -> Vec<Member> {
        self.iter().map(Task::member).collect()
    }

    fn results(&self) -> [Result<T, TaskError>; N] {
        self.each_ref().map(Task::settled)
    }

    fn values(results: [Result<T, TaskError>; N]) -> Result<[T; N], TaskError> {
        match results.iter().find_map(|result| result.as_ref().err()) {
            Some(error) => Err(error.clone()),
            None => Ok(results.map(|result| result.expect("none has failed"))),
        }
    }
}

macro_rules! tuple_tasks {
    ($($part:ident $index:tt)*) => {
        impl<$($part: Data),*> Tasks for ($(Task<$part>,)*) {
            type Values = ($($part,)*);
            type Results = ($(Result<$part, TaskError>,)*);
        }

        impl<$($part: Data),*> Group<($($part,)*), ($(Result<$part, TaskError>,)*)> for ($(Task<$part>,)*) {
            fn members(&self) -> Vec<Member> {
                vec![$(self.$index.member()),*]
            }

            fn results(&self) -> ($(Result<$part, TaskError>,)*) {
                ($(self.$index.settled(),)*)
            }

            fn values(results: ($(Result<$part, TaskError>,)*)) -> Result<($($part,)*), TaskError> {
                Ok(($(results.$index?,)*))
            }
        }
    };
}

tuple_tasks!(A 0 B 1);
tuple_tasks!(A 0 B 1 C 2);
tuple_tasks!(A 0 B 1 C 2 D 3);
tuple_tasks!(A 0 B 1 C 2 D 3 E 4);
tuple_tasks!(A 0 B 1 C 2 D 3 E 4 F 5);
tuple_tasks!(A 0 B 1 C 2 D 3 E 4 F 5 G 6);
tuple_tasks!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7);
tuple_tasks!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8);
tuple_tasks!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9);
tuple_tasks!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10);
tuple_tasks!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11);
