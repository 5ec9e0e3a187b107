//! As it would usually be written.

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    handwritten::serve().await
}
