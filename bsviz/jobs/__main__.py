from bsviz.jobs.worker import serve

serve()
