"""Where does each trace's reading turn, and where does its answer change?"""
