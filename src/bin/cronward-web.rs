fn main() -> std::process::ExitCode {
    cronward::web::main()
}
