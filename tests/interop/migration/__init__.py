"""Moving data between ZooKeeper and Ringkeeper."""
