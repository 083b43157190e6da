# Evaluates one line of R after another, and answers each with one line that starts with "@".

read_doubles <- function(path) readBin(path, "double", file.size(path) / 8)

# The seconds of each call. The last call's answer is written to `path`, off the clock.
timed <- function(call, read, count, path) {
  seconds <- numeric(count)
  for (i in seq_len(count)) {
    started <- Sys.time()
    fit <- call()
    seconds[i] <- as.double(Sys.time()) - as.double(started)
  }
  writeBin(as.double(read(fit)), path)
  paste(seconds, collapse = " ")
}

input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  reply <- tryCatch(
    paste("@ok", suppressMessages(suppressWarnings(eval(parse(text = line), globalenv())))),
    error = function(error) paste("@error", gsub("\n", " ", conditionMessage(error)))
  )
  cat("\n", reply, "\n", sep = "")
  flush(stdout())
}
