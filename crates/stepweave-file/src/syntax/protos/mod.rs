//! Reads the `proto` of services: `.proto` files with those that they import, and descriptor sets.

#[cfg(feature = "grpc")]
mod compile;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::FileSet;
use crate::reader::{Protos, Reader, Service, Services, Spanned, Table};
use crate::source::Source;
use crate::yaml::{Node, NodeKind};

impl FileSet<'_> {
    /// Gives each service the descriptors that it names. `flow` is the tree of the flow that has the services, if any.
    ///
    /// A flow takes from a file of services only the descriptors of those that it calls, since it is stored with them.
    pub(super) fn read_protos(&mut self, source: &Arc<Source>, flow: Option<&Node>, services: &mut Services) {
        let has_proto = |service: &Spanned<Service>| service.value.get("proto").is_some();
        if !services.by_name.values().any(has_proto) {
            return;
        }
        let called = flow.filter(|_| services.path.is_some()).map(|flow| {
            let mut called = HashSet::new();
            find_grpc_services(flow, &mut called);
            called
        });
        let folder =
            Path::new(services.path.as_deref().unwrap_or_default()).parent().unwrap_or(Path::new(""));
        for Spanned { value: service, .. } in
            services.by_name.values_mut().filter(|service| has_proto(service))
        {
            if called.as_ref().is_none_or(|called| called.contains(&*service.name)) {
                let mut reader = Reader::new(source, &mut self.problems);
                let files = reader.paths(service, "proto", folder);
                let import_paths = reader.paths(service, "import_paths", folder);
                if let Some(entry) =
                    service.get("proto").filter(|entry| Reader::several(Some(entry)).is_empty())
                {
                    reader.expected(entry, "a path, or a list of them");
                }
                service.protos = Some(Arc::new(self.compile_protos(source, &files, &import_paths)));
            }
        }
    }

    #[cfg(not(feature = "grpc"))]
    fn compile_protos(
        &mut self,
        source: &Arc<Source>,
        files: &[Spanned<PathBuf>],
        _: &[Spanned<PathBuf>],
    ) -> Protos {
        if let Some(first) = files.first() {
            Reader::new(source, &mut self.problems)
                .error(first.span, "this build has no gRPC")
                .help("build with the cargo feature `grpc`");
        }
        Protos::default()
    }

    #[cfg(feature = "grpc")]
    fn compile_protos(
        &mut self,
        source: &Arc<Source>,
        files: &[Spanned<PathBuf>],
        import_paths: &[Spanned<PathBuf>],
    ) -> Protos {
        let (protos, problem) = compile::compile(self, source, files, import_paths);
        self.problems.extend(problem);
        protos
    }
}

impl Reader<'_> {
    /// The paths under a service's `key`, from the flow's folder. `folder` is that of the file which declares the service.
    fn paths(&mut self, service: &Service, key: &str, folder: &Path) -> Vec<Spanned<PathBuf>> {
        let paths = Self::several(service.get(key)).into_iter().map(|entry| self.plain_text(&entry));
        paths.map(|path| Spanned { value: folder.join(path.value), span: path.span }).collect()
    }
}

/// Finds the `service` beside each `grpc`.
fn find_grpc_services<'a>(node: &'a Node, found: &mut HashSet<&'a str>) {
    let NodeKind::Map(entries) = &node.kind else { return };
    if Table(entries).get("grpc").is_some() {
        found.extend(Table(entries).get("service").and_then(|service| service.node.text()));
    }
    for entry in entries.iter() {
        find_grpc_services(&entry.node, found);
    }
}
