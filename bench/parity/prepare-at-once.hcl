# Has every statement that can be prepared automatically run so from the first time.
database "app" {
  auto_prepare           = "all"
  auto_prepare_threshold = 0
}
