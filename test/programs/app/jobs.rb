# A Sidekiq worker that gives itself one job, which ends 2 s after the file /life/ending appears.
require "sidekiq"

class Job
  include Sidekiq::Worker

  def perform
    File.write(ENV["LIFE"], "start\n")
    sleep 0.1 until File.exist?("/life/ending")
    sleep 2
    File.write(ENV["LIFE"], "drained\n")
  end
end

Job.perform_async
