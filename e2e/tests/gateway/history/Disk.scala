package demo

object Disk {
  def open(path: String): Int = if (path == "missing") throw new IllegalStateException(path) else path.length

  def tryOpen(path: String): Int = try open(path) catch { case _: IllegalStateException => -1 }

  def slowScala(id: Long): Long = {
    val end = System.nanoTime + 100000000
    var seed = id
    while (System.nanoTime < end) seed = seed * 31 + 7
    seed
  }
}
